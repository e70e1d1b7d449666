"""An application's own tool, run inside a container in a project that was installed beforehand.

docker build -t numerals examples/prepared_project
python examples/prepared_project/main.py numerals
"""

import asyncio
import sys
from typing import Annotated

from pydantic import BaseModel, Field
from toolberth import Runtime
from toolberth_env_docker import Docker
from toolberth_workspace import project_tool


class Spelled(BaseModel):
    year: int
    numeral: str


@project_tool("/opt/numerals", "numerals:spell")
def roman_year(year: Annotated[int, Field(ge=1, le=3999)]) -> Spelled:
    """Write a year in Roman numerals."""
    raise NotImplementedError  # Only the signature is used here.


async def main(image: str) -> None:
    async with Runtime(environments={"box": Docker(image=image)}, tools=[roman_year]) as runtime:
        session = await runtime.create_session(tools=["roman_year@box"])
        result = await session.call("roman_year", {"year": 1994})
        print(result.text)
        await session.delete()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
