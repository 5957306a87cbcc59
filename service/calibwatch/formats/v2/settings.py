"""The models' settings, stored by the names that users write. One that is absent has its default."""

from typing import Annotated, Any

from calibwatch.formats.convert import OnLoad
from calibwatch.settings import ModelSettings, Policies


def _without_removed_settings(stored: dict[str, Any]) -> dict[str, Any]:
    def known(settings: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in settings.items() if name in ModelSettings.model_fields}

    overrides = {model: known(settings) for model, settings in stored["overrides"].items()}
    policies = Policies.model_validate(stored | {"default": known(stored["default"]), "overrides": overrides})
    return policies.model_dump(mode="json")


StoredPolicies = Annotated[dict[str, Any], OnLoad(_without_removed_settings)]
