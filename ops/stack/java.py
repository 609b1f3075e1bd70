"""Java and Maven, from PATH or else from conda-forge, and jars from Maven Central."""

import functools
import os
import re
import shutil
import ssl
import subprocess
from pathlib import Path

from . import cache
from .process import Command, run
from .service import FILES, Site

OLDEST_JAVA = 17
OLDEST_MAVEN = (3, 6, 3)  # what the dependency plugin asks for
CONDA_JAVA = "openjdk=21.0.10"
CONDA_MAVEN = "maven=3.9.16"
COPY_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
# These start a JVM soonest, at the price of some speed once it is warm.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


def home() -> Path:
    """A JAVA_HOME that can run Kafka."""
    return _suitable_home(shutil.which("java")) or _conda_tools() / "lib" / "jvm"


def jars(
    name: str, title: str, *, without: tuple[str, ...] = (), folder: Path = FILES, version: str = ""
) -> Path:
    """A directory with the runtime dependencies of `<name>.pom`, less the artifacts in `without`."""
    pom = (folder / f"{name}.pom").read_text().replace("@version@", version)

    def command(target: Path) -> Command:
        env = {**os.environ, "JAVA_HOME": str(home())}
        if not _suitable_home(shutil.which("java")):
            env["MAVEN_OPTS"] = f"{_trust_option(target)} {env.get('MAVEN_OPTS', '')}"
        # Maven writes beside the POM, and an installed package may be read-only.
        copy = Path(f"{target}.pom")
        copy.write_text(pom)
        options = ["-DincludeScope=runtime", f"-DoutputDirectory={target}"]
        options += [f"-DexcludeArtifactIds={','.join(without)}"] if without else []
        return Command([_maven(env), "-B", "-C", "-f", copy, COPY_GOAL, *options], target.parent, env)

    return cache.fetch(name, f"{pom}{without}", f"{title} from Maven Central", command)


def command(site: Site, classpath: Path, *arguments: str | Path, flags: tuple[str, ...] = ()) -> Command:
    """A JVM that logs to standard output. Its heap starts small and may grow to 1 GiB."""
    site.render("log4j2.properties")
    common = ["-Xms128m", "-Xmx1g", "-XX:+ExitOnOutOfMemoryError", "-XX:-UsePerfData"]
    common += ["-Djava.awt.headless=true", "-Dlog4j2.configurationFile=log4j2.properties"]
    return Command([home() / "bin/java", *common, *flags, "-cp", classpath / "*", *arguments], site.directory)


def _conda_tools() -> Path:
    return cache.conda("java", CONDA_JAVA, CONDA_MAVEN)


def _trust_option(target: Path) -> str:
    """Makes the downloaded Java trust the authorities that this machine does, such as a company proxy's."""
    if not (bundle := ssl.get_default_verify_paths().cafile):
        return ""
    store = f"{target.name}.jks"  # relative, because MAVEN_OPTS is split at spaces
    convert = Command([home() / "bin/java", FILES / "TrustStore.java", bundle, store], target.parent)
    run(convert, Path(f"{target}.log"), f"read the certificates in {bundle}")
    return f"-Djavax.net.ssl.trustStore={store}"


@functools.cache
def _suitable_home(java: str | None) -> Path | None:
    report = _output([java, "-XshowSettings:properties", "-version"]) if java else ""
    version = re.search(r"java\.specification\.version = (\d+)", report)
    location = re.search(r"java\.home = (.+)", report)
    return Path(location[1]) if version and location and int(version[1]) >= OLDEST_JAVA else None


def _maven(env: dict[str, str]) -> Path:
    if mvn := shutil.which("mvn"):
        version = re.search(r"Apache Maven (\d+)\.(\d+)\.(\d+)", _output([mvn, "-B", "--version"], env))
        if version and tuple(map(int, version.groups())) >= OLDEST_MAVEN:
            return Path(mvn)
    return _conda_tools() / "bin" / "mvn"


def _output(argv: list[str], env: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(argv, env=env, capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout + done.stderr
