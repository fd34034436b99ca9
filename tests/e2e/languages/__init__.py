"""A module for each runtime; see runtimes.py."""
import importlib
import pkgutil


def all_versions(kind):
    """By name, those of every module's DEBIAN or OTHERS."""
    return {name: start for module in all_modules()
            for name, start in getattr(module, kind).items()}


def all_modules():
    return [importlib.import_module(f"languages.{module.name}")
            for module in pkgutil.iter_modules(__path__)]
