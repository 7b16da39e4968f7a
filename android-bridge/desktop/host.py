"""Stands in for Chaquopy: one process that holds both a JVM and the phone's Python."""

import os
import signal
import sys

import jpype

from cgttrl.device.bridge import Bridge


def main(life: str, classpath: str, bundle: str, work: str) -> None:
    jpype.startJVM("-Xmx64m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", classpath=classpath.split(os.pathsep))
    file, desktop = jpype.JClass("java.io.File"), jpype.JPackage("org").cgttrl.desktop

    def new_core() -> object:
        return jpype.JProxy("org.cgttrl.Core", inst=Bridge(), convert=False)

    scenario = desktop.Scenario(new_core, file(bundle), file(work))
    if life == "first":
        try:
            scenario.firstLife(lambda: os.kill(os.getpid(), signal.SIGKILL))
        except jpype.JClass("org.cgttrl.BundleException") as error:
            print(error.getMessage(), file=sys.stderr)
            sys.exit(2)
    else:
        scenario.secondLife()
        desktop.FromJava.run(new_core(), file(bundle), file(work, "java"))


if __name__ == "__main__":
    main(*sys.argv[1:])
