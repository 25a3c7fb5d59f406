"""The form for a processor's selectors, filter and map, with its preview."""

from typing import Any

from starlette.responses import Response

from forebay.database import Store
from forebay.errors import ForebayError
from operations.config.editing import ConcurrentEdit
from operations.console.context import Context
from operations.console.editing import saving
from operations.console.editing.saving import Saved, in_form_words
from operations.services.editing import processors


def form(context: Context, name: str) -> Response:
    # The revision is read first, so that it is never newer than the settings shown with it.
    revision = context.get("revision") if context.posted else saving.revision(context)
    stored = processors.settings_of(context.config, name)
    answers = {key: context.get(key) for key in stored if context.posted and key in context.fields}
    values: dict[str, Any] = {"previews": [], "problem": ""}

    def action(store: Store, revision: str) -> Saved:
        effect = processors.save_processor(context.config, store, name, answers, revision)
        return Saved(f"/processors/{name}", effect)

    try:
        if context.posted and context.get("do") != "preview":
            return saving.save(context, action)
    except ConcurrentEdit as error:  # the form must show the other's change
        return context.redirect(f"/processors/{name}/edit", str(error), "bad")
    except ForebayError as error:
        values["error"] = in_form_words(error)
    try:
        values["previews"] = processors.preview(context.config, context.store, name, answers)
    except ForebayError as error:
        values["problem"] = in_form_words(error)
    code = 400 if "error" in values else 200
    return context.page(
        "editing/processor", code, name=name, form=stored | answers, revision=revision, **values
    )
