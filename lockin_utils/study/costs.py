"""What a study of notes will cost: its steps are counted, and `lockin check` times one of each."""

from dataclasses import dataclass

from lockin_utils.study import guard_fit, plan
from lockin_utils.study.run import Run

# Per item of the subsample, from `plan`: prompts read, and edits in units of one late-layer replay.
FOLLOW_UP_PROMPTS, FOLLOW_UP_EDITS, SWEEP_EDITS = 17, 60, 280
STYLED_LENGTH = 1.5  # of the guard's notes, in plain prompts
ARMS_IN_A_MODE = 6  # and the random draws
# From `route`, in plain prompts: a replay of the question and the answer through half of the layers, and a recording
# of a whole prompt behind its screen.
LANE, RECORDING = 0.33, 1.5
PATCHES_OF_A_LAYER, BLOCKS, WINDOWS = 4.5, 100, 15  # in lanes
NOTEBOOK_SECONDS = 15
OTHER_MEGABYTES = 6  # tables, figures and notebooks


@dataclass(frozen=True)
class Pace:
    """In seconds."""

    new_screenshot: float
    known_screenshot: float  # whose features are at hand
    prompt: float
    edit: float


def _route_seconds(run: Run, pace: Pace) -> float:
    if not (route := run.params.route):
        return 0
    depth = run.meter.card["depth"]
    heads = depth * run.meter.local.engine.decoder.heads
    lanes = route.choosing * (heads + WINDOWS) + route.maps * (depth * PATCHES_OF_A_LAYER + BLOCKS)
    lanes += route.testing * (3 * (1 + route.draws) + 6)
    recordings = 2 * (route.choosing + route.testing) + route.maps
    return float(lanes * LANE * pace.prompt + recordings * (RECORDING * pace.prompt + pace.known_screenshot))


def cost_in_words(run: Run, clean: float, pace: Pace) -> str:
    """`clean` is the share of the items that are edited."""
    items, card = run.items, run.meter.card
    clean = clean if run.has_geometry else 0
    subsample = len(plan.subsample(run))
    behavior = (items.cohort == "behavior").sum()
    primed = behavior * len(plan.PRIMERS) if subsample else 0
    styled = 0
    if subsample and not plan.why_no_guard_fits(run):
        styled = len(guard_fit.training_trials(run).query("styled")) + len(guard_fit.held_out_trials(run))

    images = items.image.nunique()
    edited_images = max(images * (1 - (1 - clean) ** (len(items) / images)), subsample * images / len(items))
    spare_images = run.every_item.drop(items.index).image.nunique() if subsample else 0
    prompts = len(run.design) + behavior + primed + clean * len(items)
    prompts += FOLLOW_UP_PROMPTS * subsample + STYLED_LENGTH * styled
    edits = clean * len(items) * 2 * (ARMS_IN_A_MODE + run.params.analysis.draws)
    edits += subsample * (FOLLOW_UP_EDITS + clean * SWEEP_EDITS)
    notebooks = 2 + 3 * run.has_geometry + 2 * bool(subsample) + bool(run.params.route)
    seconds = (images + spare_images) * pace.new_screenshot + edited_images * pace.known_screenshot
    seconds += prompts * pace.prompt + edits * pace.edit + _route_seconds(run, pace) + notebooks * NOTEBOOK_SECONDS

    states = sum(len(job.fields) - 1 for job in run.state_jobs()) + primed * (len(run.layers) + card["depth"])
    scenes = sum(path.stat().st_size for path in (run.folder / "scenes").rglob("*") if path.is_file())
    megabytes = (2 * states * card["width"] + scenes) / 1e6 + OTHER_MEGABYTES
    return f"about {seconds / 60:.0f} min on this device from nothing, and {megabytes:.0f} MB of disk"
