"""What real video adds to a pipeline."""

from inferdyno.features.video.analysis import video_policy
from inferdyno.features.video.passes import play_clips, playing_s
from inferdyno.features.video.render.section import figures, section
from inferdyno.features.video.render.terminal import show_video
from inferdyno.features.video.render.wording import answers
from inferdyno.measuring.feature import Feature
from inferdyno.runner.hooks import Pass

FEATURE = Feature(
    after_timing=(Pass(play_clips, playing_s),),
    policy=video_policy,
    answer=answers,
    terminal=show_video,
    section=section,
    figures=figures,
)
