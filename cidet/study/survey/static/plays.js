// Counts the times that a recording is heard from its start; going on after a pause is no new play.
const form = document.querySelector("form");
const page = form.elements.key.value;
const players = [...document.querySelectorAll("audio")];
const START_S = 0.3;

form.elements.plays.value = sessionStorage.getItem(page) ?? 0; // it outlasts a reload

for (const player of players) {
  let isCounted = false;
  const count = () => {
    if (isCounted || player.paused || player.seeking) return;
    isCounted = true;
    form.elements.plays.value = Number(form.elements.plays.value) + 1;
    sessionStorage.setItem(page, form.elements.plays.value);
  };
  const showFailure = () => (document.getElementById("not-loaded").hidden = false);

  player.addEventListener("playing", count);
  player.addEventListener("seeked", count);
  player.addEventListener("seeking", () => (isCounted &&= player.currentTime > START_S));
  player.addEventListener("ended", () => (isCounted = false));
  player.addEventListener("play", () => players.forEach((each) => each !== player && each.pause()));
  player.addEventListener("error", showFailure);
  if (player.error) showFailure();
  if (player.played.length) count(); // started before this script arrived
}
