import runpy
from pathlib import Path

from fastapi.testclient import TestClient

EXAMPLE = Path(__file__).parents[3] / "examples" / "mounted_server.py"


def test_the_mounted_server_keeps_tenants_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ACME_KEY", "key-of-acme")
    monkeypatch.setenv("ZETA_KEY", "key-of-zeta")
    acme, zeta = ({"Authorization": f"Bearer key-of-{name}"} for name in ("acme", "zeta"))
    with TestClient(runpy.run_path(str(EXAMPLE))["app"], "http://localhost/agents") as api:
        calls = f"/sessions/{api.post('/sessions', json={}, headers=acme).json()['id']}/calls"
        answers = [api.post(calls, json={"tool": "invoices"}, headers=h) for h in (acme, zeta, {})]
    assert [each.status_code for each in answers] == [200, 404, 401]
    assert answers[0].json()["data"] == ["A-1", "A-2"]
