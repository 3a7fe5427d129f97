"""Looking at the plans that an executable has made."""

import relaylite
from relaylite.planning.steps import ArrayCode, Copy, Fill, Inspect, walk
from relaylite.runtime.linked import LinkedPlan


def compiled(text, level=2, **options):
    return relaylite.compile(relaylite.parse(text), opt_level=level, **options)


def plans_of(exe):
    kept = [plan for call in exe._runner.calls.values() for plan in call.plans]
    return [plan.linker.plan for plan in kept if isinstance(plan, LinkedPlan)]


def steps_of(exe, kind):
    return [step for plan in plans_of(exe) for step in walk(plan.steps) if isinstance(step, kind)]


def assert_all_in_c(exe):
    """One segment is the whole program, and Python takes none of its plans' steps."""
    assert exe._runner._whole is not None
    assert len(plans_of(exe)) == len(exe._runner._whole[0].plans) > 0
    left = steps_of(exe, ArrayCode | Copy | Fill | Inspect)
    assert [(step.origin.name, *map(str, step.origin.fallbacks)) for step in left] == []
