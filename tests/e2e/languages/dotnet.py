""".NET's workload."""
import functools
import json
import os
import shutil
from dataclasses import replace

from harness import run
from runtimes import SOURCES, Language, conda, new_folder

DOTNET_VARIABLES = {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
FRAMEWORK = "Microsoft.NETCore.App"


def run_dotnet(*arguments, **options):
    run(conda("dotnet-10") / "lib/dotnet/dotnet", *arguments,
        env={**os.environ, **DOTNET_VARIABLES}, **options)


def in_sdk(package, pattern):
    return next((conda(package) / "lib/dotnet").glob(pattern))


@functools.cache
def dotnet_assembly(name="Chain", package="dotnet-8", libraries=()):
    """Built against the package's runtime, and run on that or any later one."""
    folder = new_folder(*libraries)
    references = [*in_sdk(package, f"packs/{FRAMEWORK}.Ref/*/ref/*").glob("*.dll"), *libraries]
    run_dotnet(in_sdk("dotnet-10", "sdk/*/Roslyn/bincore/csc.dll"), "-nologo", "-optimize",
               f"-out:{folder}/{name}.dll", *(f"-r:{path}" for path in references),
               SOURCES / f"{name}.cs")
    (folder / f"{name}.runtimeconfig.json").write_text(json.dumps({"runtimeOptions": {
        "framework": {"name": FRAMEWORK, "version": "8.0.0"}, "rollForward": "Major"}}))
    return folder


def dotnet(package="dotnet-10", name="Chain", **variables):
    return Language(["lib/dotnet/dotnet", f"{name}.dll"], dotnet_assembly(name),
                    r"[^[].*;coreclr_execute_assembly;.*;Chain\.Main_\[j\];Chain\.Outer_\[j\]",
                    r"Chain\.Work_\[j\];Chain\.Thin_\[j\];Chain\.Crunch_\[j\]",
                    r"Chain\.Nap_\[j\];(.*;)?System\.Threading\.Thread\.Sleep\w*_\[j\]",
                    conda(package),
                    {**DOTNET_VARIABLES, **variables})


def single_file(package, is_compressed=False, **variables):
    """As `dotnet publish` makes it, with the runtime and the whole framework inside."""
    packer = dotnet_assembly("Pack", "dotnet-10",
                             (in_sdk("dotnet-10", "sdk/*/Microsoft.NET.HostModel.dll"),))
    framework = in_sdk(package, f"shared/{FRAMEWORK}/*")
    inputs, output = new_folder(dotnet_assembly() / "Chain.dll"), new_folder()
    (inputs / "Chain.runtimeconfig.json").write_text(json.dumps({"runtimeOptions": {
        "includedFrameworks": [{"name": FRAMEWORK, "version": framework.name}]}}))
    run_dotnet(packer / "Pack.dll",
               in_sdk(package, f"packs/{FRAMEWORK}.Host.*/*/runtimes/*/native/singlefilehost"),
               framework.name, is_compressed, output, *inputs.iterdir(), *framework.glob("*.dll"),
               cwd=inputs)
    shutil.rmtree(inputs)
    # The host is stripped.
    return replace(dotnet(package, **variables), command=["./Chain"], files=output, home=None,
                   outer=r"[^[].*;Chain\.Main_\[j\];Chain\.Outer_\[j\]")


FRAME_TYPE = "dotnet"
DEBIAN = {}
OTHERS = {name: functools.partial(dotnet, name) for name in ["dotnet-8", "dotnet-9", "dotnet-10"]}
