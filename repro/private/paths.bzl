"""Formats runfiles paths and shell words for launcher scripts."""

visibility("//repro/...")

def runfiles_path(ctx, file):
    if file.short_path.startswith("../"):
        return file.short_path.removeprefix("../")
    return ctx.workspace_name + "/" + file.short_path

def package_path(label, workspace_name):
    return "/".join([part for part in [label.repo_name or workspace_name, label.package] if part])

def shell_words(words):
    return " ".join(["'" + word.replace("'", "'\\''") + "'" for word in words])

# A script that another one calls has no runfiles tree of its own, and uses its caller's.
FIND_RUNFILES = """\
if [ -d "$0.runfiles" ]; then RUNFILES_DIR=$0.runfiles; fi
RUNFILES_DIR=$(cd "$RUNFILES_DIR" && pwd) || exit 125
export RUNFILES_DIR"""
