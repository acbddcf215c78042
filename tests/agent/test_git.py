import os

from podgate.agent.git import Git
from podgate.practice.project import git


def test_the_checkout_as_git_tells_it(project, tmp_path):
    folder = tmp_path / "clone"
    git(tmp_path, "clone", str(project.remote), str(folder))
    asked = Git(str(folder), dict(os.environ), 600)
    for side in ("(detached)", "ours"):
        git(folder, "checkout", "--track", "-b", side, "origin/main")
        assert (asked.checkout()["branch"], asked.upstream()) == (
            side,
            {"name": "origin/main", "behind": False},
        )
        (folder / "1 a b").write_text(side)
        git(folder, "add", ".")
        assert asked.checkout()["changed"] == ["1 a b"]
        git(folder, "commit", "-m", side)
    assert asked.attempt("-c", "user.name=a", "-c", "user.email=a@b.c", "merge", "(detached)").status
    assert asked.checkout() == {
        "commit": git(folder, "rev-parse", "HEAD"),
        "branch": "ours",
        "changed": ["1 a b"],
    }
    git(folder, "merge", "--abort")
    project.push()
    git(folder, "fetch")
    assert asked.upstream() == {"name": "origin/main", "behind": True}
    git(folder, "checkout", "--detach")
    assert (asked.checkout()["branch"], asked.upstream()) == (None, None)
