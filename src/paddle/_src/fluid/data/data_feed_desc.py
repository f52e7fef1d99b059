"""The description of MultiSlot files that came before `Dataset`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from refluid.errors import near_match
from refluid.formats.paths import StrPath
from refluid.formats.schema import data_feed_descriptor


class DataFeedDesc:
    """Reads and edits a description of slots, from a file in protobuf's text format."""

    def __init__(self, proto_file: StrPath) -> None:
        from google.protobuf import message_factory, text_format

        described = data_feed_descriptor().message_types_by_name["DataFeedDesc"]
        empty: Any = message_factory.GetMessageClass(described)()
        self.proto_desc: Any = text_format.Parse(Path(proto_file).read_text("utf-8"), empty)
        self.proto_desc.pipe_command = self.proto_desc.pipe_command or "cat"

    def set_batch_size(self, batch_size: int) -> None:
        self.proto_desc.batch_size = batch_size

    def set_dense_slots(self, dense_slots_name: Iterable[str]) -> None:
        """Mark slots as tensors of one width. The others are sequences."""
        for name in dense_slots_name:
            self._slot(name).is_dense = True

    def set_use_slots(self, use_slots_name: Iterable[str]) -> None:
        """Mark slots as read. The others are skipped."""
        for name in use_slots_name:
            self._slot(name).is_used = True

    def desc(self) -> str:
        """The description as text."""
        from google.protobuf import text_format

        return text_format.MessageToString(self.proto_desc)

    def _slot(self, name: str) -> Any:
        if self.proto_desc.name != "MultiSlotDataFeed":
            raise ValueError(f"only a MultiSlotDataFeed has slots, not {self.proto_desc.name!r}")
        slots = {slot.name: slot for slot in self.proto_desc.multi_slot_desc.slots}
        if name not in slots:
            raise KeyError(f"there is no slot {name!r}.{near_match(name, slots)}")
        return slots[name]
