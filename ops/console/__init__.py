"""The web console. It reads the servers itself, and acts only through the admin topic."""

from pathlib import Path

import psycopg
from confluent_kafka import KafkaException
from flask import Flask, render_template
from flask.typing import ResponseReturnValue
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException

from ...runtime import kafka
from ...runtime.errors import ConfigError, LanewayError, describe
from ...runtime.postgres import complaint
from ...schemas.commands import Refusal
from ...schemas.config import Config
from ..sampler import Sampler
from . import formats, guard, letters, overview, work
from .guard import Access
from .site import Site

__all__ = ["Access", "make_console"]
STATUS_INTERVAL = 2.0


def make_console(config: Config, access: Access) -> Flask:
    # Flask cannot work out an instance path inside a namespace package. Nothing is kept there.
    app = Flask(__name__, instance_path=str(Path(__file__).parent))
    app.extensions["laneway"] = Site(config, Sampler(config, STATUS_INTERVAL))
    app.jinja_env.undefined = StrictUndefined
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.filters.update(formats.FILTERS)
    app.jinja_env.globals.update(deployment=config.name, read_only=access.read_only)
    guard.install(app, access)
    for module in (overview, letters, work):
        app.register_blueprint(module.pages)
    for kind in (HTTPException, LanewayError, psycopg.Error, KafkaException):
        app.register_error_handler(kind, _explain)
    return app


def _explain(error: Exception) -> ResponseReturnValue:
    match error:
        case HTTPException():
            code, title, text = error.code or 500, error.name, error.description
        case Refusal() | ConfigError():
            code, title, text = 400, "That cannot be done", describe(error)
        case psycopg.Error():
            code, title, text = 503, "Postgres did not answer as it should", complaint(error)
        case KafkaException():
            code, title, text = 503, "Kafka did not answer as it should", kafka.reason(error)
        case _:
            code, title, text = 503, "Something is not ready", describe(error)
    return render_template("error.html", title=title, text=text), code
