"""The server's routes."""

import asyncio
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import generate_latest
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from oneclass import __version__
from oneclass.detector import Detector
from oneclass.detector.verdict import record
from oneclass.errors import UnreadableImage
from oneclass.serving import middleware, replies
from oneclass.serving.history import History
from oneclass.serving.monitoring import Metrics
from oneclass.serving.scorer import Scorer
from oneclass.serving.uploads import Uploads

_PAGE = Path(__file__).with_name("page")
_PROMETHEUS_TEXT = "text/plain; version=0.0.4"
_DESCRIPTION = """One image in, one verdict out.

If the server has a token, send `Authorization: Bearer TOKEN` with all but `/health`."""


def create(detector: Detector, token: str | None, queue: int, max_bytes: int) -> ASGIApp:
    """Build the ASGI application around a detector."""
    scorer, history = Scorer(detector, queue), History(detector.calibration)
    metrics = Metrics(detector, scorer.queue)
    app = FastAPIOffline(
        title="oneclass",
        version=__version__,
        description=_DESCRIPTION,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # which is on the internet
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError), replies.refusal),
    )
    app.include_router(_scoring(scorer, Uploads(max_bytes), history, metrics))
    app.include_router(_status(detector, metrics))
    app.include_router(_page(detector, history), include_in_schema=False)
    app.mount("/page", StaticFiles(directory=_PAGE))
    return middleware.lingering(middleware.counted(middleware.guarded(app, token), metrics))


def _scoring(scorer: Scorer, uploads: Uploads, history: History, metrics: Metrics) -> APIRouter:
    router = APIRouter()

    @router.post(
        "/score", responses=replies.STATUSES, openapi_extra={"requestBody": replies.REQUEST_BODY}
    )
    async def score(
        request: Request,
        heatmap: Annotated[bool, Query(description="Add the image under its heat map.")] = False,
        name: Annotated[str | None, Query(description="Comes back as `image`.")] = None,
    ) -> Response:
        """Judge one image file, sent as the body or as the form field `image`."""
        if heatmap and scorer.detector.heat_range is None:
            raise HTTPException(400, "this detector makes no heat maps; fit with auto or patch_knn")
        scorer.queue.require()  # before the upload, which would be in vain
        async with uploads.received(request) as upload:
            name = replies.image_name(request, upload.filename)
            judged = await scorer.judge(name, upload.content, heatmap)
        if isinstance(judged, UnreadableImage):
            return replies.as_json(record(judged), 422)
        history.add(judged.verdict, judged.pixels)
        metrics.count_verdict(judged.verdict)
        return replies.as_json(
            record(judged.verdict) | ({"heatmap": judged.heatmap} if heatmap else {})
        )

    return router


def _status(detector: Detector, metrics: Metrics) -> APIRouter:
    router = APIRouter()

    @router.get("/health")
    async def health() -> dict[str, str]:
        """Say that the server is up and its detector loaded. Drift leaves it `ok`."""
        return {"status": "ok"}

    @router.get("/info")
    async def info() -> Response:
        """Say when, how and on what the detector was fitted, as `oneclass info --json` does."""
        return replies.as_json(detector.info())

    @router.get("/metrics", name="metrics", response_class=PlainTextResponse)
    async def prometheus() -> Response:
        """Give the counts and times in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=_PROMETHEUS_TEXT)

    return router


def _page(detector: Detector, history: History) -> APIRouter:
    router = APIRouter()

    @router.get("/")
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html")

    @router.get("/recent")
    async def recent() -> Response:
        drift = {"summary": detector.drift.summary(), "stands": detector.drift.current is not None}
        heatmaps = detector.heat_range is not None
        return replies.as_json(history.described() | {"drift": drift, "heatmaps": heatmaps})

    @router.get("/recent/{id}.jpg")
    async def picture(id: str) -> Response:
        if not (entry := history.find(id)):
            raise HTTPException(404, "that picture is no longer kept")
        return Response(await asyncio.to_thread(lambda: entry.jpeg), media_type="image/jpeg")

    return router
