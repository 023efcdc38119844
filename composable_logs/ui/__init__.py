"""The viewer: a page that asks questions about runs, and the server or report that answers."""

__all__: list[str] = []
