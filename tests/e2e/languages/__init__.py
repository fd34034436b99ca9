"""A module for each runtime; see runtimes.py."""
import importlib
import pkgutil


def all_modules():
    return [importlib.import_module(f"languages.{module.name}")
            for module in pkgutil.iter_modules(__path__)]
