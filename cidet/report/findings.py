"""The opening sentences. Each comparison rests on intervals that do not overlap."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from cidet.errors import first_few
from cidet.report.chains import MAX_NAME_LENGTH, DetectorInChain, Surroundings, abridgements
from cidet.scoring.intervals import MIN_SEEDS
from cidet.scoring.shares import Bounds, ErrorShare, stands_out

_GUESSING = Bounds(1, 1)  # as the sum of both shares
_MAX_NAMES, _FEW_CLIPS = 4, 20
_EER = "equal error rate, which needs no threshold,"
_WAYS = {1: "higher", -1: "lower"}
_MORE_OFTEN = "got past clearly more often than fakes overall"
_GIVEN_AWAY_BY_SILENCE = ("asvspoof2019", "asvspoof2021_la", "asvspoof2021_df")


@dataclass(frozen=True)
class Opening:
    sentences: Sequence[str] = ()
    scope: str = ""  # what they hold for


def opening(around: Surroundings) -> Opening:
    lead = around.own
    remarks = {
        f"These are results of a detector, not of people, on {lead.trials.title}.": True,
        f"The detector is {lead.detector}.": len(lead.detector) > MAX_NAME_LENGTH,
        **dict.fromkeys(abridgements(around.tested), True),
        "What was chosen on dev flatters these figures.": lead.trials.split == "dev",
        f"Some runs are lacking: {lead.cell.status}.": lead.cell.status,
    }
    about = " ".join(text for text, applies in remarks.items() if applies)
    if not lead.has_threshold:
        return Opening(_without_threshold(lead), about)
    beyond = _beyond_its_chain(around)
    sentences = [_headline(lead), _attacks(lead), _against_clean(around), _against_control(around)]
    quoted = [each for each in (lead, around.clean, around.control) if each]
    return Opening(list(filter(None, [*sentences, beyond])), " ".join([about, *_scope(quoted)]))


def percent(share: float) -> str:
    """Without its sign. Only none and all are written as 0 and 100."""
    value, room = 100 * share, 100 * min(share, 1 - share)
    decimals = 0 if room <= 0 or 10 <= value <= 99 else 1 if room >= 0.1 else 2
    return f"{min(max(value, 0.01), 99.99) if room > 0 else value:.{decimals}f}"


def _share(share: ErrorShare, of: str = "") -> str:
    low, high = map(percent, share.bounds)
    return f"{percent(share.mean)}%{of} ({low} to {high}%)"


def _errors(each: DetectorInChain) -> str:
    return f"let {_share(each.passed, ' past')} and flagged {_share(each.flagged)}"


def _where(each: DetectorInChain, lead: DetectorInChain) -> str:
    place = each.chain.place(lead.chain)
    return place[0].upper() + place[1:]


def _who(name: str, each: DetectorInChain) -> str:
    return f"{name}, {each.training}," if each.training else name


def _model(each: DetectorInChain, lead: DetectorInChain) -> str:
    """For one of the leading detector's kind."""
    if each.detector != lead.detector:
        return _who(f"another {each.kind} model", each)
    return "the same model" if each.trained == lead.trained else _who(lead.name, each)


def _subject(lead: DetectorInChain) -> str:
    """The first sentence's start, which says what the names stand for."""
    place, simulator = lead.chain.place(), lead.chain.simulator.title
    if lead.chain.has_implant:
        place = place.replace(f"behind {simulator}", f"behind the implant simulator {simulator}")
    name = "the detector " * (not lead.is_control) + lead.name
    return f"{place[0].upper()}{place[1:]}, {_who(name, lead)}"


def _headline(lead: DetectorInChain) -> str:
    text = (
        f"{_subject(lead)} let {_share(lead.passed, ' of the fakes past')} and wrongly flagged "
        f"{_share(lead.flagged, ' of the real clips')}."
    )
    side = lead.total.side_of(_GUESSING)
    if side > 0:
        return f"{text} That is worse than guessing, so its scores may be inverted."
    if side == 0:  # A threshold from another corpus can do this to a good detector.
        text += " That is not clearly better than guessing, where the two add up to 100%."
        return f"{text} Its {_EER} is {_eer(lead)}."
    return text


def _eer(each: DetectorInChain) -> str:
    eer = each.eer
    interval = "" if eer.why_no_interval else f" ({percent(eer.low)} to {percent(eer.high)}%)"
    return f"{percent(eer.mean)}%{interval}"


def _attacks(lead: DetectorInChain) -> str:
    attacks = lead.attacks
    if len(attacks) < 2:
        return ""
    if lead.total.side_of(_GUESSING) > 0:
        return "Its errors therefore do not tell which attacks are hard to notice."
    named = [name for name, each in attacks.items() if stands_out(each, lead.passed, len(attacks))]
    if named:
        named.sort(key=lambda name: -attacks[name].mean)
        listed = _listed([f"{name} at {_share(attacks[name])}" for name in named])
        return f"Of the {len(attacks)} attacks, {len(named)} {_MORE_OFTEN}: {listed}."
    text = f"None of the {len(attacks)} attacks {_MORE_OFTEN}."
    counts = [each.n_trials for each in attacks.values()]
    if (most := max(counts)) < _FEW_CLIPS:
        clips = f"{most} clip{'s' * (most > 1)}"
        return f"{text} None has more than {clips}, so only a large gap could show."
    if n_few := sum(count < _FEW_CLIPS for count in counts):
        return f"{text} With under {_FEW_CLIPS} clips, {n_few} of them could show only a large gap."
    return text


def _against_clean(around: Surroundings) -> str:
    lead, clean = around.own, around.clean
    if clean is None:
        if lead.chain.has_implant:
            return "It has no shares on clean audio to compare, so the implant's part is unknown."
        is_alone = not any(each.chain.has_implant and each.cell.results for each in around.tested)
        return "Nothing was tested behind an implant." * (is_alone and lead.chain.is_stated)
    text = f"{_where(clean, lead)}, {_model(clean, lead)} {_errors(clean)}."
    changes = [
        f"{'more' if side > 0 else 'fewer'} {what}"
        for what, own, its in (
            ("fakes got past", lead.passed, clean.passed),
            ("real clips were flagged", lead.flagged, clean.flagged),
        )
        if (side := own.bounds.side_of(its.bounds))
    ]
    if changes:
        text += f" So behind the implant, {' and '.join(changes)}"
    elif side := lead.eer_against(clean):
        text += (
            f" These intervals overlap, but the {_EER} is clearly {_WAYS[side]} behind the "
            f"implant: {percent(lead.eer.mean)}% against {percent(clean.eer.mean)}%"
        )
    else:
        return f"{text} The intervals overlap, so they do not show what the implant changes."
    stages = "channel", "preprocessor", "is_trimmed"
    is_fair = all(getattr(lead.chain, each) == getattr(clean.chain, each) for each in stages)
    is_fair &= clean.detector == lead.detector
    return text + ("." if is_fair else ", though the two differ in more than the implant.")


def _against_control(around: Surroundings) -> str:
    lead, control = around.own, around.control
    if control is None or control.chain.is_trimmed > lead.chain.is_trimmed:
        is_open = lead.trials.corpus in _GIVEN_AWAY_BY_SILENCE and lead.chain.is_stated
        return (
            "Silence was not trimmed, and its length alone gives several of this corpus's attacks "
            "away. Train detector=silence on untrimmed audio as a control."
        ) * (is_open and not lead.chain.is_trimmed and not lead.is_control)
    where = "" if control.chain == lead.chain else f" {control.chain.place(lead.chain)}"
    text = f"A control that knows only how long the silences are {_errors(control)}{where}."
    if control.total.side_of(_GUESSING) >= 0:
        return f"{text} That is not clearly better than guessing."
    if lead.chain.is_trimmed and not control.chain.is_trimmed:
        return f"{text} So untrimmed results may owe much to silence."
    if lead.total.side_of(_GUESSING) >= 0:
        return text
    if lead.errs_against(control) < 0:
        return f"{text} The detector clearly beat that."
    return f"{text} The detector did not clearly beat that, so silence may explain its result."


def _beyond_its_chain(around: Surroundings) -> str:
    lead, parts = around.own, []
    if others := around.other_chains:
        are_distinct = len({each.chain for each in (lead, *others)}) > len(others)
        where = f"Behind {len(others)} other chains" if are_distinct else "In its other tests"
        where = _where(others[0], lead) if len(others) == 1 else where
        apart = _apart(
            lead, others, lambda each: each.title, "did clearly {verdict} behind {names}"
        )
        who = _model(others[0], lead) if len(others) == 1 else lead.name
        parts.append(f"{where}, {who} let {_range(others)} past. It {apart}.")
    if others := around.other_detectors:
        who = others[0].name if len(others) == 1 else f"{len(others)} other detectors"
        who = "another detector" if who == lead.name or who == lead.kind else who
        apart = _apart(lead, others, lambda each: each.detector, "{names} did clearly {verdict}")
        where = "In its place" if not parts else f"In its place {lead.chain.place(lead.chain)}"
        parts.append(f"{where}, {who} let {_range(others)} past, and {apart}.")
    return " ".join(parts)


def _range(others: Sequence[DetectorInChain]) -> str:
    means = [each.passed.mean for each in others]
    low, high = percent(min(means)), percent(max(means))
    return f"{low}%" if low == high else f"between {low}% and {high}%"


def _apart(
    lead: DetectorInChain,
    others: Sequence[DetectorInChain],
    name_of: Callable[[DetectorInChain], str],
    clause: str,
) -> str:
    """By both errors together, since a threshold trades one for the other."""
    sides = {each: each.errs_against(lead) for each in others}
    is_short = sum(len(name_of(each)) for each in others if sides[each]) <= MAX_NAME_LENGTH
    clauses = []
    for side, verdict in ((1, "worse"), (-1, "better")):
        if names := [name_of(each) for each in others if sides[each] == side]:
            if len(others) == 1:
                return f"did clearly {verdict}"
            listed = _listed(names) if is_short else f"{len(names)} of them"
            clauses.append(clause.format(verdict=verdict, names=listed))
    return ", and ".join(clauses) or "did not do clearly better or worse"


def _listed(names: Sequence[str]) -> str:
    if 1 < len(names) <= _MAX_NAMES:
        return f"{', '.join(names[:-1])} and {names[-1]}"
    return first_few(names, _MAX_NAMES)


def _without_threshold(lead: DetectorInChain) -> list[str]:
    cure = " Add dev_scores=FILE when you evaluate it." * lead.is_score_file
    return [
        f"{_subject(lead)} has an equal error rate of {_eer(lead)}. Guessing gives 50%.",
        f"It has no threshold from dev, so this report cannot say which fakes get past.{cure}",
    ]


def _scope(quoted: Sequence[DetectorInChain]) -> Iterator[str]:
    lead = quoted[0]
    n_seeds = len(lead.cell.results)
    yield "The threshold was set on dev, and brackets hold 95% intervals."
    if n_seeds > 1:
        yield f"Shares are means over {n_seeds} seeds."
    # The control is fitted without randomness, so its seeds would all be alike.
    if not all(each.passed.covers_seeds for each in quoted if each is lead or not each.is_control):
        yield f"With under {MIN_SEEDS} seeds, another training may fall outside an interval."
    if not (lead.passed.covers_speakers and lead.flagged.covers_speakers):
        yield "Too few speakers are known to say what holds for other voices."
    elif not all(each.covers_speakers for each in lead.attacks.values()):
        yield "Some attacks have too few speakers to say what holds for other voices."
