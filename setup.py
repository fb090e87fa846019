"""Hand the requirements, extras and entry points of settings.ini to setuptools."""

from configparser import ConfigParser

from setuptools import setup

settings = ConfigParser()
settings.read("settings.ini", encoding="utf-8")


def lists(section: str) -> dict[str, list[str]]:
    return {name: lines.split() for name, lines in settings[section].items()}


setup(
    install_requires=lists("install")["requirements"],
    extras_require=lists("extras"),
    entry_points=lists("entry_points"),
)
