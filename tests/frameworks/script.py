"""What the model of every agent says. `servers/script.js` is the same for JavaScript.

It repeats the first word of the last message and counts the turns that it was shown.
Four words have a meaning:

    boom         raises
    hold FILE    pauses after its first words until FILE exists
    mute FILE    says nothing until FILE exists
    slow NAME    prints `holding NAME`, and takes 8 s over its words

While it holds it prints `holding FILE`, and `stopped FILE` if the framework interrupts it.
"""

import asyncio
import os
import re
from collections.abc import AsyncIterator

CAUSE = "model exploded"
QUESTION = "Which size?"
WORDS_BEFORE_HOLD = {"hold": 4, "mute": 0}
SLOW_SECONDS = 8


def answer(turn: int, text: str) -> str:
    return f"Turn {turn}: you said {text}. Have a nice day."


async def hold(file: str) -> None:
    print(f"holding {file}", flush=True)
    try:
        while not await asyncio.to_thread(os.path.exists, file):
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        print(f"stopped {file}", flush=True)
        raise


async def tokens(turns: list[str]) -> AsyncIterator[str]:
    """The answer to the last of the user's messages."""
    verb, _, file = turns[-1].partition(" ")
    if verb == "boom":
        raise RuntimeError(CAUSE)
    if verb == "slow":
        print(f"holding {file}", flush=True)
    words = re.findall(r"\S+ ?", answer(len(turns), verb))
    for count, word in enumerate(words):
        if count == WORDS_BEFORE_HOLD.get(verb):
            await hold(file)
        # Without a pause, some frameworks send several words as one event.
        await asyncio.sleep(SLOW_SECONDS / len(words) if verb == "slow" else 0.01)
        yield word


async def whole(turns: list[str]) -> str:
    return "".join([token async for token in tokens(turns)])
