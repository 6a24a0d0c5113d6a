"""Every stage, each after those that it reads."""

from surgtwin.stages.concepts import Concepts
from surgtwin.stages.contract import Stage
from surgtwin.stages.counterfactual import Counterfactual
from surgtwin.stages.depth import Depth
from surgtwin.stages.embeddings import Embeddings
from surgtwin.stages.explanation import Explanation
from surgtwin.stages.features import Features
from surgtwin.stages.frames import Frames
from surgtwin.stages.masks import Masks
from surgtwin.stages.outside import Outside
from surgtwin.stages.phase import Phase
from surgtwin.stages.prompts import Prompts
from surgtwin.stages.quality import Quality
from surgtwin.stages.redaction import Redaction
from surgtwin.stages.relief import Relief
from surgtwin.stages.scene import Scene
from surgtwin.stages.sightings import Sightings

_IN_ORDER: tuple[type[Stage], ...] = (
    Frames,
    Sightings,
    Prompts,
    Masks,
    Scene,
    Quality,
    Depth,
    Relief,
    Features,
    Embeddings,
    Outside,
    Redaction,
    Phase,
    Counterfactual,
    Concepts,
    Explanation,
)
STAGES = {stage.name: stage for stage in _IN_ORDER}
TWIN = (Masks.name, Depth.name)
