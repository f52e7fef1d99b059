"""Hadoop's file system, which needs a cluster and its client program."""

from typing import Any

from paddle._src.refusals import unsupported


class HDFSClient:
    """Not offered. It can be imported and subclassed."""

    @unsupported("HDFSClient: refluid reads only local files. Copy them with `hadoop fs -get`")
    def __init__(self, hadoop_home: str, configs: Any) -> None:
        """Not offered."""
