import numpy as np

from scenarios.programs import wait_until


def test_a_worker_thins_its_largest_models_to_fit_their_memory(service):
    running, sizes = service(id_memory_mb=2), {"large": 40_000, "medium": 20_000, "small": 2000}
    for name, size in sizes.items():
        answer = running.send_columns(model=name, id=np.arange(size), score=np.full(size, 0.5))
        assert answer["accepted"] == size

    def statuses():
        return {name: running.get(f"/v1/models/{name}") for name in sizes}

    wait_until(lambda: sum(each["counts"]["remembered"] for each in statuses().values()) * 61 < 2 << 20)
    assert [each["thinned_by"] for each in statuses().values()] == ["id_memory_mb", "id_memory_mb", None]
    assert 'calibwatch_sample_rate{model="small"} 1.0' in running.http.get("/metrics").text
