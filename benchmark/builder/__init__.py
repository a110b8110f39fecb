"""The one builder behind render, saliency and import: plan, tasks, shards, manifest. Nothing here imports torch."""

from iebench.benchmark.builder.build import Execution, build
from iebench.benchmark.builder.plan import Item, Plan, limit_items
from iebench.benchmark.builder.producer import Failed, Produced, Producer

__all__ = ["Execution", "Failed", "Item", "Plan", "Produced", "Producer", "build", "limit_items"]
