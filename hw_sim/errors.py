"""The error that users are meant to read."""


class InputError(ValueError):
    """A graph, an input or a target cannot be used. The message names the cause and the fix.

    The command line prints `args[0]`. Where `advice` names the flag --dt, a caller in Python reads `dt`.
    """

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(f"{cause} {advice}".strip())
        self.cause, self.advice = cause, advice

    def __str__(self) -> str:
        return f"{self.cause} {self.advice.replace('--dt', '`dt`')}".strip()
