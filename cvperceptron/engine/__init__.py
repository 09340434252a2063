"""The engine interface of Strawberry Fields, on the native engines."""

from cvperceptron.engine.apps import patch_apps
from cvperceptron.engine.engine import Engine
from cvperceptron.engine.result import Result

__all__ = ["Engine", "Result", "patch_apps"]
