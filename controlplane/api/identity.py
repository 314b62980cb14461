from typing import Any

VIEWSETS: dict[str, Any] = {}
