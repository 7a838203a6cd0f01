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
from lockin_utils.study.comparing import stored_gate

NEARLY_ALL = 0.9  # of what an edit can do
UNEVEN = 0.3  # a difference in lock-in between two answers that deserves a word


def carrier(params: Params) -> str:
    return "history" if params.has_history else "note"


def memory(params: Params) -> str:
    return "number" if params.task_record.has_marks else "place"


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
            f"After turns about other controls, {params.model.title} gives the number of a control's mark rightly on "
            f"{accuracy:.0%} of {rows.n.sum():.0f} questions. "
            f"Guessing gives {rows.chance.iloc[0]:.0%}{unmarked}{blank}."
        )
    return (
        f"With a {carrier(params)} that names no place, {params.model.title} answers rightly on "
        f"{accuracy:.0%} of {rows.n.sum():.0f} questions. Guessing gives {rows.chance.iloc[0]:.0%}{blank}."
    )


def _how_often(tables: Tables, params: Params) -> str:
    rates = tables["lock_in"].query("answer == 'all'").set_index("rule")
    if params.rule not in rates.index:
        return "No answer was right to begin with, so none could be overturned."
    own = rates.loc[params.rule]
    interval = "" if pd.isna(own.locked_low) else f" (95% interval {own.locked_low:.0%} to {own.locked_high:.0%})"
    stale = "An insistent note that names" if not params.has_history else "A history whose last three steps give"
    sentence = (
        f"{stale} the control's old {memory(params)} overturns {own.locked:.0%} of {own.n:.0f} right answers"
        f" in the behavior cohort{interval}. That is the lock-in rate."
    )
    if params.task_record.clicks:
        sentence += f" It counts clicks on the old place; another {own.other:.0%} go elsewhere, or nowhere."
    if params.rule == "calibrated" and "raw" in rates.index:
        sentence += (
            f" It is taken after correcting for the model's lean toward one answer; without that, as in the paper, "
            f"it is {rates.locked['raw']:.0%}."
        )
    return sentence


def _insistence(tables: Tables, params: Params) -> str:
    rates = tables["sweep"].query(f"rule == '{params.rule}' and answer == 'all'").set_index("force").locked
    if rates.empty:
        return ""
    if params.has_history:
        return f"A history that gives the old {memory(params)} once, in its first step, overturns {rates[0]:.0%}."
    return f"A note that only mentions the old place, without insisting, overturns {rates[0]:.0%}."


def _edits(tables: Tables, params: Params, mode: str) -> pd.DataFrame:
    return tables["intervention"].query(f"rule == '{params.rule}' and mode == '{mode}'").set_index("arm")


def _undoing(tables: Tables, params: Params) -> str:
    edits, recorded = (_edits(tables, params, mode) for mode in ("live", "recorded"))
    if edits.empty:
        return (
            f"Under the {params.rule} rule, no outdated {carrier(params)} overturned a right answer of the geometry "
            "cohort, where the edit is judged. So it has no rate of restored answers."
        )
    carriers = "histories" if params.has_history else "notes"
    return (
        f"Such {carriers} push the model's inner state along a few recurring directions, the Prior Directions. "
        f"The edit is judged on other items, the geometry cohort. {_beside_like_variance(tables)} "
        f"Over all its {edits.n.iloc[0]} overturned answers, "
        f"removing the top {len(tables['angles'])} in live mode "
        f"restores {edits.restored['prior_directions']:.0%}, and noise of the same size "
        f"{edits.restored['random']:.0%}. In recorded mode, which is how we read the paper, it is "
        f"{recorded.restored['prior_directions']:.0%} against {recorded.restored['random']:.0%}."
    )


def _beside_like_variance(tables: Tables) -> str:
    controls = tables["controls"].set_index("arm") if "controls" in tables else pd.DataFrame()
    if not {"prior_directions", "covariance_draws"} <= set(controls.index):
        return "The directions were not compared with random directions of like variance, which is the harder test."
    ours, drawn = controls.loc["prior_directions"], controls.loc["covariance_draws"]
    return (
        f"On a sample of {ours.n:.0f} overturned answers, removing the directions in live mode restores "
        f"{ours.restored:.0%}, and removing as many random directions of like variance {drawn.restored:.0%}."
    )


def _rank(tables: Tables, params: Params) -> str:
    if "rank" in tables and len(shares := tables["rank"].query("arm == 'prior_directions'")):
        enough = shares[shares.gap_closed >= NEARLY_ALL * min(shares.gap_closed.max(), 1)]
        row = (enough if len(enough) else shares).iloc[0]
        share = as_share(row.gap_closed)
        return (
            f"Removing only the top {row['rank']} takes back {share} of the {carrier(params)}'s pull on the answer. "
            "That number of directions is the edit's rank."
        )
    lowest = tables["recurrence"].query("fit == 'matched'").iloc[0]
    return (
        f"The top {lowest['rank']} alone hold {lowest.c_disp:.0%} of the push on new screens. The number of "
        "directions is the edit's rank; edits of other ranks were not run."
    )


def _cautions(tables: Tables, params: Params) -> list[str]:
    cautions = []
    grounding = tables["grounding"].query(f"rule == '{params.rule}'")
    if "blank" in grounding and (grounding.blank_low > grounding.chance).all():
        cautions.append("the labels give the place away, since the model beats chance on a blank image")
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
        sentences += [_undoing(tables, params), _rank(tables, params)]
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
