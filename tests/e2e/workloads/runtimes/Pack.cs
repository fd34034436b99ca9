// Makes Chain a single-file program, with the SDK's own bundler.
// Usage: Pack HOST VERSION IS_COMPRESSED FOLDER FILE...
using System;
using System.IO;
using System.Linq;
using System.Runtime.InteropServices;
using Microsoft.NET.HostModel.AppHost;
using Microsoft.NET.HostModel.Bundle;

string host = Path.GetFullPath("Chain");
HostWriter.CreateAppHost(args[0], host, "Chain.dll");
var files = args.Skip(4).Append(host).Select(path => new FileSpec(path, Path.GetFileName(path)));
var options = bool.Parse(args[2]) ? BundleOptions.EnableCompression : BundleOptions.None;
new Bundler("Chain", args[3], options, OSPlatform.Linux, RuntimeInformation.OSArchitecture,
            new Version(args[1]), appAssemblyName: "Chain").GenerateBundle(files.ToList());
