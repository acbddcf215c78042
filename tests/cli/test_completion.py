import subprocess

from podgate.cli.main import main

# Sets what readline would, and calls the function that the script registered.
ASK = """
source completion.bash
registered=$(complete -p podgate); registered=${registered#*-F }
COMP_WORDS=(podgate "$@"); COMP_CWORD=$#; COMP_LINE="podgate $*"; COMP_POINT=${#COMP_LINE}
${registered%% *} podgate "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
printf '%s\\n' "${COMPREPLY[@]}"
"""


def test_bash_completes_commands_flags_choices_and_files(tmp_path, capsys):
    assert main(["completion", "bash"]) == 0
    (tmp_path / "completion.bash").write_text(capsys.readouterr().out)
    (tmp_path / "recipe.yaml").touch()

    def offered(line):
        argv = ["bash", "--norc", "-c", ASK, "bash", *line.split(" ")]
        return sorted(subprocess.check_output(argv, cwd=tmp_path, text=True).split())

    assert offered("tra") == ["tracks", "train"]
    assert offered("pods i") == ["import"]
    assert offered("retire old --d") == ["--detach", "--discard"]
    assert offered("data export rows --as ") == ["dpo", "ppo", "sft"]
    assert (
        offered("train rec") == offered("data check rec") == offered("health --config rec") == ["recipe.yaml"]
    )


def test_zsh_gets_a_script_of_its_own(capsys):
    assert main(["completion", "zsh"]) == 0
    script = capsys.readouterr().out
    assert script.startswith("#compdef podgate")
    assert "--confirm-experiment" in script
