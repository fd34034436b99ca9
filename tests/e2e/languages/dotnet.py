""".NET's workload."""
import functools
import json
import os

from harness import run
from runtimes import SOURCES, Language, conda, new_folder

DOTNET_VARIABLES = {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}


@functools.cache
def dotnet_assembly(name="Chain"):
    """Built against the oldest runtime, and run on whichever is at hand."""
    folder = new_folder()
    sdk = conda("dotnet-10") / "lib/dotnet"
    libraries = next(conda("dotnet-8").glob("lib/dotnet/shared/Microsoft.NETCore.App/*"))
    needed = "Private.CoreLib Runtime Console Diagnostics.Process ComponentModel.Primitives"
    run(sdk / "dotnet", next(sdk.glob("sdk/*/Roslyn/bincore/csc.dll")), "-nologo", "-optimize",
        f"-out:{folder}/{name}.dll",
        *(f"-r:{libraries}/System.{part}.dll" for part in needed.split()),
        SOURCES / f"{name}.cs", env={**os.environ, **DOTNET_VARIABLES})
    (folder / f"{name}.runtimeconfig.json").write_text(json.dumps({"runtimeOptions": {
        "framework": {"name": "Microsoft.NETCore.App",
                      "version": "8.0.0"}, "rollForward": "Major"}}))
    return folder


def dotnet(package="dotnet-10", name="Chain", **variables):
    return Language(["lib/dotnet/dotnet", f"{name}.dll"], dotnet_assembly(name),
                    r"[^[].*;coreclr_execute_assembly;.*;Chain\.Main_\[j\];Chain\.Outer_\[j\]",
                    r"Chain\.Work_\[j\];Chain\.Thin_\[j\];Chain\.Crunch_\[j\]",
                    r"Chain\.Nap_\[j\];(.*;)?System\.Threading\.Thread\.Sleep\w*_\[j\]",
                    conda(package),
                    {**DOTNET_VARIABLES, **variables})


FRAME_TYPE = "dotnet"
DEBIAN = {}
OTHERS = {name: functools.partial(dotnet, name) for name in ["dotnet-8", "dotnet-9", "dotnet-10"]}
