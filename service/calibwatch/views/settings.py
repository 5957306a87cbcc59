"""The settings in force for a model, and where each came from."""

from calibwatch.engine.partition import Partition
from calibwatch.settings import Settings
from calibwatch.views.plain import View


def settings_view(name: str, partition: Partition, settings: Settings) -> View:
    configured = partition.configured.of(name).model_dump(mode="json")
    sources = (
        dict.fromkeys(settings.model_fields_set, "config")
        | dict.fromkeys(settings.models.get(name, ()), "config_model")
        | dict.fromkeys(partition.run_time_settings.get(name, ()), "run_time")
    )
    values = {
        key: {"value": value, "source": sources.get(key, "default"), "configured": configured[key]}
        for key, value in partition.policies.of(name).model_dump(mode="json").items()
    }
    return {"model": name, "exists": name in partition.models, "settings": values}
