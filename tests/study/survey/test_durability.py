import http.client
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.study.survey.support import Person, prolific_id, query

N_PEOPLE = 200


def answers_by_listener(trials):
    columns = ["response", "confidence", "reason"]
    return {
        who: list(own[columns].itertuples(False, None)) for who, own in trials.groupby("listener")
    }


def test_200_people_at_once_lose_nothing(create, serve, export):
    server, together = (
        serve(create("trials_per_person=2")),
        threading.Barrier(N_PEOPLE, timeout=300),
    )

    def take_part(n):
        together.wait()
        person = Person(server, ["CI", "HP"][n % 2], prolific_id(n)).start()
        together.wait()  # everyone is in the middle of the survey
        for trial in range(2):
            assert person.to_a_clip().request("GET", person.audio[0]).status == 200
            person.answer((n + trial) % 2, 1 + n % 5, f"person {n}, trial {trial}")
        return person.finish()

    with ThreadPoolExecutor(N_PEOPLE) as threads:
        people = list(threads.map(take_part, range(N_PEOPLE)))
    assert server.kill() == ""  # so no address or id was logged either
    trials, participants = export(server.folder)
    assert answers_by_listener(trials) == {person.listener: person.given for person in people}
    assert Counter(participants["status"]) == {"included": N_PEOPLE}
    assert Counter(trials.groupby(["group", "stimulus"]).size()) == {12: 16, 13: 16}


def test_acknowledged_answers_survive_kill_9_and_everyone_continues(create, serve, export):
    server = serve(create("pool_size=20", "trials_per_person=20"))
    people, acknowledged = [Person(server).start() for _ in range(8)], threading.Semaphore(0)

    def answer_until_the_server_dies(person):
        try:
            while person.heading.startswith("Question"):
                person.answer(reason=person.heading)
                acknowledged.release()
        except (OSError, http.client.HTTPException):
            return True
        return False

    with ThreadPoolExecutor(len(people)) as threads:
        interrupted = threads.map(answer_until_the_server_dies, people)
        assert all(acknowledged.acquire(timeout=120) for _ in range(40))
        server.kill()
        assert any(interrupted)
    server.start()
    assert query(server.folder, "PRAGMA integrity_check") == [("ok",)]
    stored = answers_by_listener(export(server.folder)[0])
    for person in people:
        own = stored.get(person.listener, [])
        # One more may have been stored just before its acknowledgement was lost.
        assert own[: len(person.given)] == person.given and len(own) <= len(person.given) + 1
        person.open().finish(reason="afterwards")
    trials, participants = export(server.folder)
    assert Counter(participants["status"]) == {"included": 8}
    for listener, own in answers_by_listener(trials).items():
        before = stored.get(listener, [])
        assert own == before + [(1, 3, "afterwards")] * (20 - len(before))


def test_after_an_orderly_stop_the_one_file_holds_every_answer(create, serve):
    server = serve(create())
    Person(server).start().answer(reason="the last one")
    server.process.terminate()
    server.process.communicate()
    assert server.process.returncode == 0
    assert b"the last one" in (server.folder / "study.sqlite").read_bytes()
