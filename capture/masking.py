"""A capture's body as it may be shown or forwarded."""

from collections.abc import Mapping

from capture.messages import Capture
from capture.sources import SOURCE_TYPES, Source


def masked_body(capture: Capture, sources: Mapping[str, Source]) -> bytes:
    if source := sources.get(capture.source):
        return source.mask(capture.body)
    # Its source has left the config, so any sender's secrets may be in it.
    body = capture.body
    for name, source_type in SOURCE_TYPES.items():
        body = source_type.model_construct(type=name).mask(body)
    return body
