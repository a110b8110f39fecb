"""A row an epoch, in `metrics.csv` and for TensorBoard."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from iebench.benchmark.files import write_atomically

Row = dict[str, float]


class Logs:
    """`history` is what the checkpoint holds. Rows that a killed run wrote beyond it are dropped."""

    def __init__(self, folder: Path, history: Sequence[Row]) -> None:
        self.path = folder / "metrics.csv"
        self.history = list(history)
        self._rewrite()
        self.board = SummaryWriter(str(folder / "tensorboard"), purge_step=len(history) + 1, max_queue=1000)

    def add(self, row: Row) -> None:
        self.history.append(row)
        if row.keys() <= set(self.columns):
            with open(self.path, "a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, self.columns).writerow(row)
        else:
            self._rewrite()
        for name, value in row.items():
            if name not in ("epoch", "step"):
                self.board.add_scalar(name, value, row["epoch"])

    def close(self) -> None:
        self.board.close()

    def _rewrite(self) -> None:
        self.columns = list(dict.fromkeys(name for row in [["epoch", "step"], *self.history] for name in row))
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns)
        writer.writeheader()
        writer.writerows(self.history)
        write_atomically(self.path, text.getvalue())
