"""The replies to `/score`: a record whatever happens, and its description for OpenAPI."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from oneclass.detector.drift import Kind
from oneclass.detector.verdict import record
from oneclass.errors import UnreadableImage

_LONGEST_NAME = 255


class Region(BaseModel):
    """One connected hot area, in pixels of the upright image."""

    box: list[int] = Field(description="Left, top, right, bottom; the last two are exclusive.")
    area: int
    score: float


class Record(BaseModel):
    """The same as a JSON line of `oneclass score`."""

    image: str = Field(description="The `name` given, else the form's file name, else `image`.")
    score: float | None = Field(description="Larger is more anomalous.")
    anomalous: bool | None = Field(description="Null if there is an error.")
    error: str | None = Field(description="Why there is no verdict.")
    p_value: float | None = Field(description="The share of good images that score as high.")
    label: str | None = Field(None, description="The most similar class, if there are classes.")
    reason: str | None = Field(description="Why it is anomalous, where no heat map shows that.")
    regions: list[Region] = Field(description="Worst first.")
    drift: list[Kind] | None = Field(description="How the recent frames have moved, if they have.")
    heatmap: str | None = Field(None, description="A PNG as a data URI, if it was asked for.")


STATUSES: dict[int | str, dict[str, Any]] = {
    status: {"model": Record, "description": meaning}
    for status, meaning in {
        200: "The verdict.",
        400: "The request holds no image file.",
        401: "The token is missing or wrong.",
        403: "It comes from another web site.",
        408: "The upload is too slow.",
        413: "The file is too large.",
        422: "The image is damaged, has too many pixels, or has another shape than the good ones.",
        503: "The queue is full.",
    }.items()
}
REQUEST_BODY = {
    "required": True,
    "content": {
        "multipart/form-data": {
            "schema": {
                "type": "object",
                "required": ["image"],
                "properties": {"image": {"type": "string", "format": "binary"}},
            }
        },
        "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
    },
}


def image_name(request: Request, filename: str | None = None) -> str:
    """Choose the name that the reply repeats. It is only ever text."""
    return (request.query_params.get("name") or filename or "image")[:_LONGEST_NAME]


def as_json(values: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Encode a reply as `score --json` encodes a line."""
    return Response(json.dumps(values) + "\n", status, headers, "application/json")


async def refusal(request: Request, error: Exception) -> Response:
    """Reply with a record that has an error and no verdict."""
    if not isinstance(error, HTTPException):  # FastAPI could not parse the query
        error = HTTPException(400, "the query can't be read; write ?heatmap=true")
    values = record(UnreadableImage(image_name(request), error.detail))
    return as_json(values, error.status_code, error.headers)
