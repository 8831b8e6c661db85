#pragma once

// Note: Inference mode. Nothing is recorded in it, whatever the grad mode. A tensor whose memory is
// made in it is an inference tensor, and so are its views, wherever they are taken. Outside the
// mode such a tensor can be read, but not changed, saved for backward or made to require a
// gradient.

namespace oneflow {

bool inference_enabled();

// Sets this thread's mode, and returns the one before.
bool set_inference_enabled(bool enabled);

class InferenceMode {
 public:
  explicit InferenceMode(bool enabled) : previous_(set_inference_enabled(enabled)) {}
  InferenceMode(const InferenceMode&) = delete;
  InferenceMode& operator=(const InferenceMode&) = delete;
  ~InferenceMode() { set_inference_enabled(previous_); }

 private:
  bool previous_;
};

}  // namespace oneflow
