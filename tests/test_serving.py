"""The server, over real sockets on loopback, and its page in a real browser."""

import http.client
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
import tifffile
from conftest import command, run, save_all
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families
from scenes import fit, frames, marked

from oneclass import Detector
from oneclass.reporting import pictures
from oneclass.serving import app, replies, server, uploads

NEW = frames("temple", 24, seed=1)
TOKEN = "a-token-for-the-tests"


def encoded(pixels, form="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, form)
    return file.getvalue()


GOOD, BAD = encoded(NEW[0]), encoded(marked(NEW[0]))


@pytest.fixture(scope="module")
def detector():
    return fit(frames("temple", 24))


@contextmanager
def serving(detector, token=None, queue=32, max_bytes=3_000_000):
    """A client of a server that runs in a thread."""
    running = server.create(app.create(detector, token, queue, max_bytes))
    with server.bind("127.0.0.1", 0) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                yield client
        finally:
            running.should_exit = True
            thread.join()


@pytest.fixture
def client(detector):
    with serving(detector) as client:
        yield client


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def begin(port, data):
    connection = socket.create_connection(("127.0.0.1", port), timeout=30)
    connection.sendall(data)
    return connection


def head(length):
    return f"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


def reply_on(connection):
    with connection:
        reply = http.client.HTTPResponse(connection)
        reply.begin()
        return reply.status, reply.read()


def test_a_reply_is_the_line_that_score_writes(detector, client, tmp_path):
    path, model = tmp_path / "bad.png", tmp_path / "m.safetensors"
    path.write_bytes(BAD)
    detector.save(model)
    run("score", model, path, "--json", tmp_path / "out.jsonl", "--heatmaps", tmp_path / "maps")
    line = json.loads((tmp_path / "out.jsonl").read_text())
    picture = Image.open(line.pop("heatmap"))
    assert line["anomalous"] and line["regions"]

    assert client.post("/score", content=BAD, params={"name": str(path)}).json() == line
    reply = client.post("/score?heatmap=true", files={"image": ("part.png", BAD)}).json()
    assert set(reply) == set(replies.Record.model_fields) - {"label"}
    replies.Record(**reply)
    assert np.array_equal(pictures.from_data_uri(reply.pop("heatmap")), picture)
    assert reply == line | {"image": "part.png"}
    assert client.get("/info").json() == detector.info()


def test_eight_clients_each_get_their_own_answer(detector, client):
    images = [*NEW[:12], *map(marked, NEW[:12])]
    with ThreadPoolExecutor(8) as pool:
        got = list(pool.map(lambda x: client.post("/score", content=encoded(x)).json(), images))
    assert [reply["score"] for reply in got] == pytest.approx(detector.score(images), abs=0.01)
    counted = metrics(client)
    assert counted["oneclass_requests_total", "200"] == 24
    assert counted["oneclass_verdicts_total", "anomalous"] == sum(r["anomalous"] for r in got) >= 12
    assert counted["oneclass_queue_length",] == 0


def test_a_large_deep_file_in_a_form_never_touches_the_disk(detector, client, monkeypatch):
    deep, file = NEW[0].repeat(6, 0).repeat(6, 1).astype(np.uint16) * 257, io.BytesIO()
    tifffile.imwrite(file, deep)
    assert file.tell() > 2**20
    monkeypatch.delattr(tempfile.SpooledTemporaryFile, "rollover")
    reply = client.post("/score", files={"image": file.getvalue()}).json()
    assert reply["score"] == pytest.approx(detector.score(deep)[0], abs=0.01)


def test_bad_uploads_get_a_4xx_with_the_remedy_and_no_verdict(client):
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    for request, status, words in [
        ({"content": b""}, 400, "empty"),
        ({"content": b"no image"}, 422, "save it as PNG"),
        ({"content": GOOD[:999]}, 422, "truncated"),
        ({"content": encoded(NEW[0][:40])}, 422, "84×40"),
        ({"content": encoded(np.zeros((6000, 6000), bool))}, 422, "32 megapixels"),
        ({"content": bytes(3_000_001)}, 413, "--max-mb"),
        ({"content": iter([bytes(10**6)] * 4)}, 413, "--max-mb"),
        ({"files": {"file": GOOD}}, 400, "field 'image'"),
        ({"files": [("image", GOOD), ("image", BAD)]}, 400, "2 images"),
        ({"content": GOOD, "headers": form}, 400, "form can't be read"),
        ({"content": GOOD, "params": {"heatmap": "perhaps"}}, 400, "heatmap=true"),
    ]:
        reply = client.post("/score", **request)
        assert (reply.status_code, reply.json()["anomalous"]) == (status, None), words
        assert words in reply.json()["error"]
    assert client.post("/score", content=BAD).json()["anomalous"]


def test_a_client_that_sends_everything_first_can_still_read_its_refusal(client):
    assert reply_on(begin(client.base_url.port, head(30_000_000) + bytes(30_000_000)))[0] == 413


def test_slow_senders_get_408_and_hold_no_place_in_the_queue(detector, monkeypatch):
    for module in (server, uploads):
        monkeypatch.setattr(module, "PATIENCE", 0.5)
    with serving(detector, queue=1) as client:
        starts = head(9999)[:30], head(9999), head(9999) + GOOD[:99], head(9999)
        *stalled, trickling = (begin(client.base_url.port, start) for start in starts)
        assert client.post("/score", content=GOOD).status_code == 200
        while metrics(client).get(("oneclass_requests_total", "408"), 0) < 3:
            trickling.sendall(b"x")
            time.sleep(0.05)
        assert [reply_on(connection)[0] for connection in (*stalled, trickling)] == [408] * 4


def test_a_busy_model_holds_up_no_refusal_and_a_full_queue_gets_503(detector):
    free = threading.Event()
    with serving(detector, queue=2) as client, ThreadPoolExecutor(2) as pool:

        def accepted(place):
            pending = pool.submit(client.post, "/score", content=BAD)
            while metrics(client)["oneclass_queue_length",] < place:
                time.sleep(0.01)
            return pending

        with detector.extractor.backbone.register_forward_pre_hook(
            lambda *_: free.wait(30) and None
        ):
            first = accepted(1)
            damaged = client.post("/score", content=b"no image")
            second = accepted(2)
            full, health = client.post("/score", content=GOOD), client.get("/health")
            free.set()
        assert [reply.status_code for reply in (damaged, full, health)] == [422, 503, 200]
        assert full.headers["retry-after"] == "1"
        assert first.result().json()["anomalous"] and second.result().json()["anomalous"]
        assert client.post("/score", content=GOOD).status_code == 200


def test_unfinished_uploads_share_a_bounded_memory(detector):
    with serving(detector, max_bytes=20_000) as client:
        held = [begin(client.base_url.port, head(20_000) + bytes(19_999)) for _ in range(8)]
        client.get("/health")
        assert client.post("/score", content=GOOD).status_code == 503
        for connection in held:
            connection.sendall(b"0")
            assert reply_on(connection)[0] == 422
        assert client.post("/score", content=GOOD).status_code == 200


def test_other_sites_can_neither_post_nor_read(client):
    for headers in (
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "localhost.other.example"},
    ):
        assert client.post("/score", content=GOOD, headers=headers).status_code == 403
        assert client.get("/recent", headers=headers).status_code == 403
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    for headers in (link, {"Host": "localhost:8000"}, {"Host": "[::1]:8000"}):
        assert client.get("/", headers=headers).status_code == 200
    assert client.get("/recent").json()["totals"]["frames"] == 0


def test_the_token_guards_all_but_health(detector):
    with serving(detector, TOKEN) as client:
        assert client.get("/health").json() == {"status": "ok"}
        for path in ("/", "/info", "/metrics", "/recent", "/recent/0.jpg", "/openapi.json"):
            assert client.get(path).status_code == 401
        for wrong in ("", "Bearer", f"Bearer {TOKEN}x", "Basic !", b"Bearer \xe9", b"Basic \xe9"):
            reply = client.post("/score", content=GOOD, headers={"Authorization": wrong})
            assert reply.status_code == 401
        right = {"Authorization": f"Bearer {TOKEN}", "Host": "line-pc:8000"}
        assert client.post("/score", content=GOOD, headers=right).status_code == 200
        assert client.get("/info", auth=("anyone", TOKEN)).status_code == 200
        foreign = right | {"Origin": "https://other.example"}
        assert client.post("/score", content=GOOD, headers=foreign).status_code == 403


def test_it_will_not_start_open_to_the_network_or_on_a_taken_port(fails):
    for host in ("0.0.0.0", "::", ""):
        assert "ONECLASS_TOKEN" in fails(run, "serve", "m.safetensors", "--host", host)
    assert "--queue" in fails(run, "serve", "m.safetensors", "--queue", "0")
    with server.bind("127.0.0.1", 0) as taken:
        assert "--port" in fails(run, "serve", "m.safetensors", "--port", taken.getsockname()[1])


def test_sigterm_finishes_what_was_accepted(digits, tmp_path):
    Detector.fit(digits[0][:9], method="knn", backbone="pixels").save(tmp_path / "m.safetensors")
    arguments, image = ("serve", tmp_path / "m.safetensors", "--port", 0), encoded(digits[1][0])
    with subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True) as process:
        try:
            said = next(line for line in process.stderr if line.startswith("Serving"))
            port = int(said.partition("http://127.0.0.1:")[2].partition(".")[0])
            begun = [begin(port, head(len(image)) + image[:9]) for _ in range(3)]
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as idle:
                assert idle.post("/score?heatmap=1", content=image).status_code == 400
                process.send_signal(signal.SIGTERM)
                time.sleep(0.5)
                for connection in begun:
                    connection.sendall(image[9:])
                    assert json.loads(reply_on(connection)[1])["anomalous"]
                assert process.wait(30) == 0
            assert not process.stderr.read()
        finally:
            process.kill()


def test_drift_shows_in_the_replies_and_the_metrics(client):
    dim = [client.post("/score", content=encoded(np.uint8(0.8 * x))).json() for x in NEW]
    assert dim[0]["drift"] is None and "darker" in dim[-1]["drift"]
    counted = metrics(client)
    assert counted["oneclass_drift", "darker"] == 1 and counted["oneclass_drift", "brighter"] == 0


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")
def test_the_page_and_the_api_docs_work_in_a_browser_with_no_internet(detector, tmp_path):
    name = "<img src=x onerror=alert(1)>.png"
    os.rename(save_all(tmp_path, [marked(NEW[0])]) / "000.png", tmp_path / name)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(http_credentials={"username": "", "password": TOKEN})
        asked, faults = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        expect.set_options(timeout=30_000)
        with serving(detector, TOKEN) as client:
            address = str(client.base_url)
            page.goto(f"{address}/docs")
            expect(page.locator(".opblock-post")).to_contain_text("/score")

            page.goto(address)
            expect(page.locator("#totals")).to_contain_text("No images yet")
            page.set_input_files("input", tmp_path / name)
            expect(page.locator("#alarms .name")).to_have_text(name)
            expect(page.locator("#alarms img")).to_have_js_property("naturalWidth", 400)
            expect(page.locator("#tried img")).to_have_js_property("naturalWidth", 84)
            expect(page.locator("#chart .bar")).to_have_count(1)
            dropped = page.evaluate_handle(
                "() => {const d = new DataTransfer(); d.items.add(new File(['x'], 'a')); return d}"
            )
            page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
            expect(page.locator("#tried")).to_contain_text("not an image")

            for frame in NEW:
                client.post("/score", content=encoded(np.uint8(0.8 * frame)), auth=("", TOKEN))
            expect(page.locator("#drift.banner")).to_contain_text("darker")
            expect(page.locator("#latest figure")).to_have_count(12)
        expect(page.locator("#offline")).to_be_visible()
        browser.close()
    assert not faults
    assert all(url.startswith((address, "data:")) for url in asked)
