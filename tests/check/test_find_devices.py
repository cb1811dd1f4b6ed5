"""The errors are in torch's own words."""

import os

import pytest
import torch

from mvp_lightning.check import devices

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU driver"
NO_KERNELS = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might be"


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def write(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    return write


def about_cuda():
    [(finding, device)] = (pair for pair in devices.find_devices() if pair[0].subject.startswith("cuda"))
    assert device is None
    return finding


@pytest.mark.parametrize(
    ("error", "cure"),
    [
        (AssertionError("Torch not compiled with CUDA enabled"), "Install a CUDA build"),
        (RuntimeError(OLD_DRIVER), "driver is too old"),
        (RuntimeError("No CUDA GPUs are available"), "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_a_gpu_that_only_nvidia_smi_sees(nvidia_smi, monkeypatch, error, cure):
    nvidia_smi("echo 'Tesla V100-SXM2-32GB, 535.104.05'")
    monkeypatch.setattr(torch.cuda, "init", raising(error))
    finding = about_cuda()
    assert finding.status == "FAILED"
    assert "Tesla V100-SXM2-32GB with driver 535.104.05" in finding.detail
    assert cure in finding.cure
    assert "docs/clusters.md" in finding.cure


def test_a_machine_with_no_gpu_or_a_hidden_one_does_not_fail(nvidia_smi):
    assert about_cuda().status == "skipped"
    nvidia_smi("exit 9")
    assert about_cuda().status == "skipped"
    nvidia_smi("echo 'NVIDIA H100, 580.1'")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    assert about_cuda().status == "skipped"


def test_a_build_with_no_kernels_for_the_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", raising(RuntimeError(NO_KERNELS)))
    finding = about_cuda()
    assert finding.status == "FAILED"
    assert "V100" in finding.cure
