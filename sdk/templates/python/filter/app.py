from bghost import Events, Filter, InvalidError, export_filter


@export_filter
class Contains(Filter):
    def __init__(self, args: list[str]) -> None:
        if not args:
            raise InvalidError("usage: {{name}} TEXT")
        self.text = args[0]

    def line(self, line: str, events: Events) -> None:
        if self.text in line:
            events.emit(line)
