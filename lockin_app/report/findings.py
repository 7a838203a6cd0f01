"""What a study found, in a few sentences that are computed from its tables."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from lockin_app.planning.selection import extras
from lockin_measure.jobs.measurements import NEEDS_WEIGHTS
from lockin_measure.params import Params
from lockin_measure.storage.manifest import stored_settings
from lockin_measure.storage.publishing import REPORT
from lockin_measure.storage.tables import Tables
from lockin_utils.analysis.stats import estimate
from lockin_utils.study.cases import LOCKED, OTHER, WRONG
from lockin_utils.study.comparing import stored_gate

NEARLY_ALL = 0.9  # of what an edit can do
UNEVEN = 0.3  # a difference in lock-in between two answers that deserves a word


def carrier(params: Params) -> str:
    return "history" if params.has_history else "note"


def carriers(params: Params) -> str:
    return "histories" if params.has_history else "notes"


def memory(params: Params) -> str:
    return "number" if params.task_record.has_marks else params.task_record.about


def as_share(value: float) -> str:
    """An edit may overshoot, or push the other way."""
    return "all" if value >= 1 else "none" if value <= 0 else f"{value:.0%}"


def _seeing(tables: Tables, params: Params) -> str:
    rows = tables["grounding"].query(f"rule == '{params.rule}' and n > 0")
    accuracy = (rows.accuracy * rows.n).sum() / rows.n.sum()
    if params.task_record.clicks:
        return (
            f"After a history about other controls, {params.model.title} clicks inside the control on {accuracy:.0%} "
            f"of {rows.n.sum():.0f} requests. On a blank image it does on {rows.blank.mean():.0%}."
        )
    blank = f", and a blank image {rows.blank.mean():.0%}" if "blank" in rows else ""
    unmarked = f", the screen without its marks {rows.unmarked.mean():.0%}" if "unmarked" in rows else ""
    if params.task_record.has_marks:
        return (
            f"After turns about other controls, {params.model.title} gives a control's number rightly on "
            f"{accuracy:.0%} of {rows.n.sum():.0f} questions. "
            f"Guessing gives {rows.chance.iloc[0]:.0%}{unmarked}{blank}."
        )
    return (
        f"With a {carrier(params)} that names no {memory(params)}, {params.model.title} answers rightly on "
        f"{accuracy:.0%} of {rows.n.sum():.0f} questions. Guessing gives {rows.chance.iloc[0]:.0%}{blank}."
    )


def _how_often(tables: Tables, params: Params) -> str:
    cases = tables["cases"]
    right = cases[cases.outcome != WRONG]
    if right.empty:
        return "No answer was right to begin with, so none could be overturned."
    [own] = estimate(right.assign(locked=right.outcome == LOCKED), "locked").to_dict("records")
    has_interval = pd.notna(own["locked_low"])
    interval = f" (95% interval {own['locked_low']:.0%} to {own['locked_high']:.0%})" if has_interval else ""
    stale = "A history whose last three steps give" if params.has_history else "An insistent note that names"
    sentence = (
        f"{stale} the control's old {memory(params)} overturns {own['locked']:.0%} of the {own['n']} right answers"
        f"{interval}. That is the lock-in rate."
    )
    if params.task_record.clicks:
        elsewhere = (right.outcome == OTHER).mean()
        sentence += f" It counts clicks on the old place; another {elsewhere:.0%} go elsewhere, or nowhere."
    if params.rule == "calibrated":
        sentence += " It is taken after correcting for the model's lean toward one answer."
    return sentence


def _insistence(tables: Tables, params: Params) -> str:
    sweeps = tables["sweep"].query("answer == 'all'")
    sweep = sweeps[sweeps.rule == params.rule].set_index("force")
    if sweep.empty:
        return ""
    rates = sweep.locked
    sentence = f"Some of the items, the behavior cohort, also met weaker {carriers(params)}. "
    sentence += f"Of its {sweep.n.iloc[0]} right answers, "
    if params.has_history:
        return (
            f"{sentence}the old {memory(params)} overturns {rates[0]:.0%} if it is in the first step, {rates[1]:.0%} "
            f"in the last, {rates[2]:.0%} in the last two, and {rates[3]:.0%} in the last three."
        )
    sentence += f"a bare mention of the old {memory(params)} overturns {rates[0]:.0%}, and insisting {rates[3]:.0%}."
    raw = sweeps.query("rule == 'raw' and force == 3")
    if params.rule == "calibrated" and len(raw):
        sentence += f" With no correction for the lean, as in the paper, insisting overturns {raw.locked.item():.0%}."
    return sentence


def _edits(tables: Tables, params: Params, mode: str) -> pd.DataFrame:
    return tables["intervention"].query(f"rule == '{params.rule}' and mode == '{mode}'").set_index("arm")


def _undoing(tables: Tables, params: Params) -> str:
    edits, recorded = (_edits(tables, params, mode) for mode in ("live", "recorded"))
    if edits.empty:
        return (
            f"Under the {params.rule} rule, no outdated {carrier(params)} overturned a right answer of the geometry "
            "cohort, where the edit is judged. So it has no rate of restored answers."
        )
    return (
        f"Such {carriers(params)} push the model's inner state along a few recurring directions, the Prior Directions. "
        f"Removing the top {len(tables['angles'])} is judged on the other items, the geometry cohort, of which "
        f"{edits.n.iloc[0]} were overturned. {_beside_like_variance(tables, edits)} "
        f"The paper's rival is an easy one, noise of the same size. On all {edits.n.iloc[0]}, the directions "
        f"restore {edits.restored['prior_directions']:.0%} and noise {edits.restored['random']:.0%} in live mode. "
        "In recorded mode, which is how we read the paper, it is "
        f"{recorded.restored['prior_directions']:.0%} against {recorded.restored['random']:.0%}."
    )


def _beside_like_variance(tables: Tables, edits: pd.DataFrame) -> str:
    if "covariance_draws" in edits.index:
        rivals, cases = edits, "those"
    elif "controls" in tables and "covariance_draws" in set(tables["controls"].arm):
        rivals = tables["controls"].set_index("arm")
        cases = f"a sample of {rivals.n['prior_directions']:.0f} of those"
    else:
        return "The directions were not compared with random directions of like variance, which is the harder test."
    return (
        f"On {cases}, removing the directions in live mode restores {rivals.restored['prior_directions']:.0%}, and "
        f"removing as many random directions of like variance {rivals.restored['covariance_draws']:.0%}."
    )


def _mean_shift(tables: Tables, params: Params) -> str:
    fits = tables["recurrence_controls"]
    widest = fits[fits["rank"] == fits["rank"].max()].set_index("fit")
    share = widest.c_disp
    return (
        f"On new screens the top {widest['rank'].iloc[0]} directions hold {share['matched']:.0%} of the push. Its "
        f"mean alone holds {share['mean_displacement']:.0%}, and with that mean taken out they hold "
        f"{share['centred']:.0%}. Directions of true {carriers(params)} hold {share['valid_notes']:.0%}."
    )


def _rank(tables: Tables, params: Params) -> str:
    if "rank" not in tables or (shares := tables["rank"].query("arm == 'prior_directions'")).empty:
        return ""
    enough = shares[shares.gap_closed >= NEARLY_ALL * min(shares.gap_closed.max(), 1)]
    row = (enough if len(enough) else shares).iloc[0]
    return (
        f"Removing only the top {row['rank']} takes back {as_share(row.gap_closed)} of the {carrier(params)}'s pull on "
        "the answer. That number of directions is the edit's rank."
    )


def _echoes_the_answer(params: Params) -> bool:
    """Whether the old answer follows the same word in the note as the answer does in the reply."""
    task = params.task_record
    if params.has_history:
        return True
    if not isinstance(task.phrase, str) or task.letters:
        return False
    before_the_place = task.phrase.partition("{place}")[0].split()
    return bool(before_the_place) and task.prefill.split()[-1:] == before_the_place[-1:]


def _cautions(tables: Tables, params: Params) -> list[str]:
    cautions = []
    if _echoes_the_answer(params):
        cautions.append(
            f"the study wrote this {carrier(params)} in the answer's own words, so much of the rate may be copying"
        )
    grounding = tables["grounding"].query(f"rule == '{params.rule}'")
    if "blank" in grounding and (grounding.blank_low > grounding.chance).all():
        cautions.append(f"the labels give the {memory(params)} away, since the model beats chance on a blank image")
    per_answer = tables["lock_in"].query(f"rule == '{params.rule}' and answer != 'all'").sort_values("locked")
    if per_answer.locked.max() - per_answer.locked.min() > UNEVEN:
        least, most = per_answer.iloc[0], per_answer.iloc[-1]
        cautions.append(
            f"lock-in is {most.locked:.0%} where the right answer is {most.answer}, and {least.locked:.0%} where it "
            f"is {least.answer}"
        )
    if "intervention" in tables and len(edits := _edits(tables, params, "live")):
        cautions.append(
            f"the edit needs a second run without the outdated {carrier(params)}, and given that, editing only what "
            f"the answer is read from restores {edits.restored['answer_axis']:.0%}"
        )
    if "faults" in tables and len(faults := tables["faults"]):
        kinds = ", ".join(f"{fault}: {count}" for fault, count in faults.fault.value_counts().items())
        cautions.append(
            f"{len(faults)} requests got no usable reply ({kinds}), so their items are left out, and running again "
            "asks for them anew"
        )
    if "recurrence" in tables and not params.has_history and len(set(params.prompts.fillers)) == 1:
        cautions.append(
            f"every reference note says “{params.prompts.fillers[0]}”, so the directions partly stand for those words"
        )
    overall = tables["lock_in"].query(f"rule == '{params.rule}' and answer == 'all'")
    if (overall.locked == 0).any():
        cautions.append("in the behavior cohort no answer was overturned, and the margin can fall with no lock-in")
    claims = tables.claims()
    if failing := claims.claim[claims.verdict == "fails"].nunique():
        cautions.append(f"{failing} of the claims below {'fails' if failing == 1 else 'fail'} in at least one setting")
    return cautions


def findings(folder: Path) -> list[str]:
    tables = Tables(folder / "tables")
    params = stored_settings(folder).params
    gate, _ = stored_gate(folder)
    sentences = [_seeing(tables, params), _how_often(tables, params), _insistence(tables, params)]
    cautions = _cautions(tables, params)
    if not gate.passed:
        cautions.insert(0, "a model that cannot see the answer follows any note, so these rates may not be lock-in")
    if "intervention" in tables:
        sentences += [_undoing(tables, params), _rank(tables, params), _mean_shift(tables, params)]
    elif params.model.endpoint:
        sentences.append(f"{NEEDS_WEIGHTS} A margin here is +1 for the right answer, −1 for the outdated one, else 0.")
    elif (tables["cases"].cohort == "geometry").any():
        sentences.append("Edits were not measured. `analysis.edit_anyway: true` measures them whatever the gate says.")
    else:
        sentences.append("This is a study of behavior alone: it has no geometry cohort, so nothing was edited.")
    sentences += [notebook.finding(tables, params) for notebook in extras().values()]
    if cautions:
        sentences.append(f"Cautions: {'; '.join(cautions)}.")
    return [sentence for sentence in sentences if sentence]


def summary(folder: Path, left_out: Sequence[str] = ()) -> str:
    """For the terminal. `left_out` has a line for each notebook that was not run."""
    claims = Tables(folder / "tables").claims().fillna({"scope": ""})
    verdicts = [f"  {row.verdict:11}{row.claim}{row.scope and f' ({row.scope})'}" for row in claims.itertuples()]
    paragraphs = [[repr(stored_gate(folder)[0])], findings(folder), verdicts]
    if left_out:
        paragraphs.append(["Notebooks that were not run:", *(f"  {line}" for line in left_out)])
    paragraphs.append([f"Report:    {folder / REPORT}", f"Notebooks, figures and tables: {folder}"])
    return "\n\n".join("\n".join(lines) for lines in paragraphs)
