"""What works on this machine, and what to do about the rest."""

from typing import Any

from iebench.tools.arguments import public


@public
def diagnose(*, device: str = "auto") -> dict[str, Any]:
    """Check PyTorch, each device, the engines, the cache, locks, shared memory and the extras.

    Each device trains for one step. A GPU's step and one evaluation are compared with the CPU's.

    Args:
        device: auto, cpu, cuda, cuda:N or mps. By default, every device is checked.

    Returns:
        `checks`, each with its `name`, `status`, `detail` and `remedy`; and `ok`, which is true unless one has failed.
        A status is ok, warning, failed, or absent for an optional part that is not installed.

    Example:
        >>> {check["name"]: check["status"] for check in diagnose(device="cpu")["checks"]}["cpu"]
        'ok'
    """
    from dataclasses import asdict

    from iebench.tools.doctor.examination import examine

    checks = examine(device)
    return {"ok": all(check.status != "failed" for check in checks), "checks": [asdict(check) for check in checks]}
