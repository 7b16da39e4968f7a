"""The OpenAPI description as a page that needs no script."""

from typing import Any

from jinja2 import Environment, PackageLoader

_TEMPLATE = """
{% extends "base.html" %}
{% block title %}cgttrl API{% endblock %}
{% block body %}
<h1>cgttrl {{ api.info.version }}</h1>
<p>The same for programs: <a href="openapi.json">openapi.json</a>.</p>
{% for path, methods in api.paths.items() %}{% for method, operation in methods.items() %}
<h2>{{ method | upper }} {{ path }}</h2>
<p>{{ operation.description }}</p>
<dl>
{% if operation.security %}<dt>Authorization</dt><dd>Bearer TOKEN</dd>{% endif %}
{% for parameter in operation.parameters %}
<dt>{{ parameter.name }}</dt><dd>{{ parameter.schema | kind }}, in the {{ parameter.in }}.
{{ parameter.description }}</dd>
{% endfor %}
{% if operation.requestBody %}{% for media, body in operation.requestBody.content.items() %}
<dt>{{ media }}</dt><dd>{{ body.schema | kind }}</dd>
{% endfor %}{% endif %}
</dl>
{% endfor %}{% endfor %}
<h2>Bodies</h2>
{% for name, schema in api.components.schemas.items() %}
<h3>{{ name }}</h3>
<dl>
{% for field, value in schema.properties.items() %}
<dt>{{ field }}</dt><dd>{{ value | kind }}{{ "; required" if field in schema.required }}</dd>
{% endfor %}
</dl>
{% endfor %}
{% endblock %}
"""


def api_page(api: dict[str, Any]) -> str:
    environment = Environment(loader=PackageLoader("cgttrl.report"), autoescape=True)
    environment.filters["kind"] = _kind
    return environment.from_string(_TEMPLATE.strip()).render(api=api)


def _kind(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "anyOf" in schema:
        return " or ".join(map(_kind, schema["anyOf"]))
    if "items" in schema:
        return f"[{_kind(schema['items'])}, ...]"
    return " or ".join(schema.get("enum", [])) or schema.get("const") or schema.get("type", "any")
