"""Pictures of solutions, as SVG."""

import re
from xml.etree import ElementTree

import numpy as np

BLUE, ORANGE = "#4a86d4", "#d08a1f"  # both show on a light page and on a dark one

_NAMESPACE = "http://www.w3.org/2000/svg"
_TAGS = {"svg", "g", "rect", "circle", "ellipse", "line", "polyline", "polygon", "path", "text", "title"}
_ATTRIBUTE = re.compile(
    r"viewBox|width|height|[cr]?[xy]|[xy][12]|[rd]|points|transform|opacity|font-size|text-anchor|(fill|stroke)[a-z-]*"
)
_LINKING = re.compile(r"url|\\", re.IGNORECASE)


def framed(shapes: str, width: int = 400, height: int = 400) -> str:
    frame = f'<rect width="{width}" height="{height}" fill="none" stroke="gray"/>'
    return f'<svg viewBox="-1 -1 {width + 2} {height + 2}" width="{width}" height="{height}">{shapes}{frame}</svg>'


def step_function(heights: list[float]) -> str:
    """Beyond 600 steps, a column shows the highest of those that it covers."""
    columns = np.array([part.max() for part in np.array_split(np.array(heights), min(len(heights), 600))])
    edges = np.linspace(0, 600, len(columns) + 1)[1:]
    steps = "".join(f"V{y:.1f}H{x:.1f}" for x, y in zip(edges, 240 - 230 * columns / columns.max(), strict=True))
    return framed(f'<path d="M0 240{steps}V240z" fill="{BLUE}"/>', 600, 240)


def inert(svg: str) -> str:
    """Keep shapes and text alone, since an environment may have put a candidate's words into its picture."""
    root = ElementTree.fromstring(svg)
    for element in list(root.iter()):
        element.tag = element.tag.removeprefix(f"{{{_NAMESPACE}}}")
    if root.tag != "svg":
        raise ValueError(f"a picture must be an <svg>, not a <{root.tag}>")
    for element in list(root.iter()):
        element[:] = [child for child in element if child.tag in _TAGS]
        element.attrib = {k: v for k, v in element.items() if _ATTRIBUTE.fullmatch(k) and not _LINKING.search(v)}
    root.set("xmlns", _NAMESPACE)
    return ElementTree.tostring(root, encoding="unicode")
