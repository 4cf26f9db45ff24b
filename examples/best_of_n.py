#!/usr/bin/env python3
"""Best of N: forks try a step each, the best becomes the snapshot, and all are reset to that."""

import asyncio
import contextlib

import cloche

GOAL = 42

# Where a model would propose them.
STEPS = ["n + 1", "n * 2", "n * 3", "n * 7"]


async def attempt(vm: cloche.AsyncVm, step: str) -> int:
    """Takes the step, and scores where it leads."""
    result = await vm.exec(f"n=$(cat /number); echo $(({step})) | tee /number")
    return -abs(GOAL - int(result.check().stdout))


async def main() -> None:
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(cloche.AsyncClient())
        root = await stack.enter_async_context(await client.create())
        await root.write("/number", "2")
        forks = [await stack.enter_async_context(vm) for vm in await root.fork(len(STEPS))]
        while True:
            scores = await asyncio.gather(*map(attempt, forks, STEPS))
            best = scores.index(max(scores))
            print(STEPS[best], "=", int(await forks[best].read("/number")))
            if scores[best] == 0:
                return
            snapshot = await forks[best].snapshot(durable=False)
            stack.push_async_callback(client.delete_snapshot, snapshot)
            await asyncio.gather(*(vm.reset(snapshot) for vm in forks))


if __name__ == "__main__":
    asyncio.run(main())
