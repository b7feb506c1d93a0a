"""The exceptions, one for each kind of error. Messages may be reworded in any release, so catch them by class."""


class Error(Exception):
    """Anything that goes wrong in Swathe. `kind` is the name of its `ErrorKind` in Rust."""

    kind = "Internal"


class SqlSyntaxError(Error, ValueError):
    """The SQL cannot be parsed."""

    kind = "Syntax"


class InvalidInputError(Error, ValueError):
    """A query, argument or option is not valid."""

    kind = "InvalidInput"


class NotFoundError(Error, LookupError):
    """A table, column, file or model does not exist, or a worker cannot see it."""

    kind = "NotFound"


class AlreadyExistsError(Error):
    """The table or path to be created exists."""

    kind = "AlreadyExists"


class ConflictError(Error):
    """Another writer changed the table meanwhile. This statement changed nothing."""

    kind = "Conflict"


class UnsupportedError(Error, NotImplementedError):
    """Swathe cannot do it, or `gpu_strict` forbids the CPU."""

    kind = "Unsupported"


class LimitExceededError(Error):
    """The statement is beyond a fixed limit, such as its depth of nesting."""

    kind = "LimitExceeded"


class BadDataError(Error):
    """A file is damaged, malformed or ambiguous, or a table's files disagree."""

    kind = "BadData"


class ConversionError(Error, ValueError):
    """A value cannot be cast."""

    kind = "Conversion"


class ArithmeticFaultError(Error, ArithmeticError):
    """Division by zero, or overflow."""

    kind = "Arithmetic"


class ExecutionError(Error):
    """Any other failure while rows were computed."""

    kind = "Execution"


class OutOfMemoryError(Error):
    """An operator that cannot spill needs more than the memory limit."""

    kind = "OutOfMemory"


class StorageError(Error):
    """A disk or object store failed, or is full."""

    kind = "Storage"


class InputChangedError(Error):
    """A file was removed or overwritten, or a worker lost its partitions, while the statement ran."""

    kind = "InputChanged"


class ClusterError(Error):
    """A scheduler, worker or training process cannot be started or reached, or was lost."""

    kind = "Cluster"


class PermissionDeniedError(Error):
    """A file system, object store or cluster forbids it, or credentials are missing."""

    kind = "PermissionDenied"


class UserFunctionError(Error):
    """Your function raised, crashed, could not be loaded, or returned rows other than it declares."""

    kind = "UserFunction"


class CancelledError(Error):
    """The work was cancelled, or its session is closed."""

    kind = "Cancelled"


class InternalError(Error):
    """A bug in Swathe or a library."""

    kind = "Internal"


_BY_KIND = {error.kind: error for error in Error.__subclasses__()}


def _of_kind(kind: str, message: str) -> Error:
    return _BY_KIND.get(kind, Error)(message)
