"""`save` replaces a file only where nobody could tell."""

import errno
import os
import resource
import shutil
import subprocess
import sys
import tempfile

import pytest

import oneflow as flow


@pytest.fixture
def old_file(tmp_path):
    flow.save(flow.zeros(5000), path := tmp_path / "model.pt")
    return path


def test_whoever_holds_the_file_sees_the_checkpoint(tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        for value in ("long" * 5000, "short"):
            flow.save(value, file.name)
            file.seek(0)
            assert flow.load(file) == value
        assert len(os.listdir(tmp_path)) == 1
    (tmp_path / "empty").touch()
    with open(tmp_path / "empty", "rb") as file:
        flow.save(1, file.name)
        assert flow.load(file) == 1


def test_another_process_may_be_the_holder(run_script, tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        assert run_script(f"flow.save('sent', {file.name!r})").returncode == 0
        assert flow.load(file) == "sent"


def test_files_that_only_a_descriptor_names(tmp_path):
    with tempfile.TemporaryFile() as deleted, open(os.memfd_create("model"), "r+b") as in_memory:
        for file in (deleted, in_memory):
            flow.save("unnamed", f"/dev/fd/{file.fileno()}")
            assert flow.load(file) == "unnamed"
    with open(tmp_path / "out", "w+b") as file:
        source = "import oneflow; oneflow.save('printed', '/dev/stdout')"
        subprocess.run([sys.executable, "-c", source], stdout=file, check=True)
        assert flow.load(file) == "printed"


def test_a_reader_of_the_old_checkpoint_is_not_disturbed(old_file):
    with open(old_file, "rb") as reader:
        flow.save("new", old_file)
        assert flow.load(reader).shape == (5000,)
    assert flow.load(old_file) == "new"


def test_hard_links_stay_one_file_and_a_failure_leaves_it_whole(old_file):
    (link := old_file.with_name("link.pt")).hardlink_to(old_file)
    large, limits = flow.ones(2 << 20), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(Exception, match="pickle"):
        flow.save(lambda: 0, old_file)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            flow.save(large, old_file)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert flow.load(link).shape == (5000,)
    flow.save("new", old_file)
    assert flow.load(link) == "new"
    assert len(os.listdir(old_file.parent)) == 2


def test_an_interrupt_does_not_leave_half_a_copy(old_file, monkeypatch):
    def interrupted(source, target):
        monkeypatch.undo()
        target.write(source.read(100))
        raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "copyfileobj", interrupted)
    with open(old_file, "r+b"), pytest.raises(KeyboardInterrupt):
        flow.save("new", old_file)
    assert flow.load(old_file) == "new"


def test_tensors_that_map_the_file_keep_their_values(old_file):
    with open(old_file, "r+b"):
        mapped = flow.load(old_file, mmap=True)
        flow.save(mapped[:2] + 1, old_file)
    assert not mapped.any() and flow.load(old_file).tolist() == [1, 1]


def test_a_file_that_cannot_be_renamed_over_is_written(old_file, monkeypatch):
    def busy(*_, **__):
        raise OSError(errno.EBUSY, "a mount point")

    monkeypatch.setattr(os, "replace", busy)
    flow.save("new", old_file)
    assert flow.load(old_file) == "new" and len(os.listdir(old_file.parent)) == 1


def test_extended_attributes_are_kept(old_file):
    try:
        os.setxattr(old_file, "user.origin", b"here")
    except OSError:
        pytest.skip("needs a file system with extended attributes")
    flow.save("new", old_file)
    assert os.getxattr(old_file, "user.origin") == b"here"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to act as two users")
def test_owners_are_kept_and_the_directory_need_not_be_writable():
    with tempfile.TemporaryDirectory() as folder:
        flow.save("old", path := os.path.join(folder, "model.pt"))
        os.chown(path, 1234, 5678)
        flow.save("by root", path)
        os.chmod(path, 0o666)
        for mode in (0o755, 0o777, 0o1777):
            os.chmod(folder, mode)
            os.seteuid(4321)
            try:
                flow.save(mode, path)
            finally:
                os.seteuid(0)
            assert (flow.load(path), os.stat(path).st_uid, os.stat(path).st_gid) == (
                mode,
                1234,
                5678,
            )
        assert os.listdir(folder) == ["model.pt"]
