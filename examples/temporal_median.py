"""Find the still background of a video, and what moves in front of it."""

import torch

from fusion import DataType, FusionDefinition

with FusionDefinition() as split_video:
    ops = split_video.ops
    frames = split_video.define_tensor([-1, -1, -1], dtype=DataType.UInt8)  # time, height, width
    threshold = split_video.define_scalar(DataType.Int)
    background = ops.median(frames, 0).values
    change = ops.cast(frames, DataType.Int16) - background
    split_video.add_output(background)
    split_video.add_output(abs(change) > threshold)

if __name__ == "__main__":
    device, backend = ("cuda", "triton") if torch.cuda.is_available() else ("cpu", "interpreter")
    scene = torch.randint(0, 128, (24, 64), dtype=torch.uint8, device=device)
    video = scene.repeat(15, 1, 1)
    for time, frame in enumerate(video):  # a bright square crosses the scene
        frame[8:16, 4 * time : 4 * time + 8] = 255

    still, is_moving = split_video.execute([video, 30], backend=backend)
    print(split_video.explain([video, 30]))

    assert torch.equal(still, video.median(0).values)
    assert torch.equal(is_moving, video == 255)
    print(f"{is_moving.sum()} moving pixels. The result matches torch.")
