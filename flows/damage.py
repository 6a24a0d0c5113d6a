"""What a run does when the decoder meets damage that the container did not show.

Finding all of it takes decoding every picture, so that is done only then. The store keeps the answer, and it
becomes part of the frames' key: the step fails, and the next plan leaves the damaged pictures out.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from surgtwin.flows.plan import Step
from surgtwin.inputs import InputError
from surgtwin.inputs.video.source import DamagedPicture
from surgtwin.stages.base.runner import Job
from surgtwin.stages.frames import Frames
from surgtwin.storage_schema.durable import remove
from surgtwin.storage_schema.store import Store


@contextmanager
def noting_damage(store: Store, job: Job) -> Iterator[None]:
    """If decoding the frames of a job in this block meets damage, record all that the recording has."""
    try:
        yield
    except DamagedPicture as error:
        if isinstance(job.stage, Frames):
            recording = job.stage.sampler.recording
            if (damage := recording.examined().damage) != recording.damage:
                store.note_damage(job.recipe.content, damage)
                with store.lock(job.recipe.address.name):
                    remove(store.note("drafts", job.recipe.address))
                raise InputError(f"{error} It will be read again without the damaged pictures.") from None
        raise


def has_new_damage(store: Store, steps: Iterable[Step]) -> bool:
    """Return whether damage has been recorded since any of these steps was planned."""
    return any(
        store.damage(step.address.content) != step.job.stage.sampler.recording.damage
        for step in steps
        if step.job and isinstance(step.job.stage, Frames)
    )
