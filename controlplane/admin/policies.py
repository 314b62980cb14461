from typing import Any

ADMINS: dict[Any, Any] = {}
