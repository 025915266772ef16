"""A small graph as text, judged as it is typed."""

from explorer.playground.gallery import GALLERY
from explorer.playground.widget import Playground

__all__ = ["GALLERY", "Playground"]
