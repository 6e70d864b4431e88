// One call from Python: binds its values to the parameters, and evaluates its launch keywords.
#pragma once

#include "python/reader.h"

namespace jitkit::python {

// Its objects are borrowed from `source`, which is a frozen jitkit.model.signature.Signature.
struct Signature : jitkit::Signature {
  Signature() = default;
  explicit Signature(PyObject* source);

  Ref source;
  std::vector<PyObject*> names, defaults;  // By parameter. A missing default is null.
  uint8_t item_traits = 0;
  PyObject* targets;     // It maps a keyword to a parameter's index, or to ~Setting.
  Ref meta_stock;        // A grid function's dict comes from here. LentDict describes it.
  PyObject* tuning_key;  // Pairs of a parameter's index and a bucket function; null if untuned.

  // What `targets` has for the name of a call's keyword at that position, or else kOption.
  static constexpr long kOption = LONG_MAX;
  long target_of(PyObject* name, size_t position) const {
    const bool is_as_last =
        position < last_keywords_.size() && last_keywords_[position].name == name;
    return is_as_last ? last_keywords_[position].target : look_up_target(name, position);
  }

 private:
  long look_up_target(PyObject* name, size_t position) const;

  // A kernel is nearly always called with the same keywords in the same order.
  struct Keyword {
    Ref name;
    long target;
  };
  mutable std::vector<Keyword> last_keywords_;
};

inline PyObject* object_of(Given setting) {
  return static_cast<PyObject*>(const_cast<void*>(setting));
}

class Call final : public Reader {
 public:
  Call(const Signature& signature, Interner& interner, bool launching);

  void bind(PyObject* const* args, size_t count, PyObject* keywords);
  void apply(PyObject* presets);  // Sets the parameters and keywords that are still unset.

  // Reads all but the tuned parameters that are unset. `read_tuned` appends those later. A bundle
  // numbers arguments in the order of the parameters, so it `reserves_tuned` places instead.
  void read(bool reserves_tuned = false);
  void read_tuning_key();
  void read_tuned();
  std::vector<Layout> read_layouts() const;  // It gives one for each argument, and is slow.

  Device requested_device() const;
  void* stream();

  // A size is an int, a parameter's name, a sequence of those, or a Rule that gives one.
  Dim3 evaluate(Given size, const char* what) override;
  Ref apply_rule(PyObject* rule);
  Dim3 grid_from_meta(PyObject* function);

  const dlpack::Tensor& tensor(size_t argument) override;
  const char* how_to_give_a_block() const override {
    return ", and there is no default. Pass block= to the decorator or to the launch.";
  }

  Ref describe(const Dim3* block);  // Makes a jitkit.model.call.Call.

  uint16_t mode = 0;

 private:
  Device complete(Device partial) override;
  const void* map_pinned(size_t argument) override;
  bool is_empty(size_t argument) override;

  bool assign(long index, PyObject* name, PyObject* value);
  void read_parameter(size_t index);
  uint32_t dimension(PyObject* item, PyObject* spec, const char* what);

  const Signature& signature_;
  PyObject* values_[kMaxParameters];
  Ref rest_;
  struct {
    PyObject *name, *value;
  } options_[kMaxParameters];
  size_t option_count_ = 0;
  dlpack::Tensor lent_tensor_;  // `tensor` returns this, and it may point into `lent_layout_`.
  Layout lent_layout_;
};

// A value that is read outside any call.
class LoneValue {
 public:
  LoneValue(PyObject* value, PyObject* name);
  const Argument& argument() const { return call_.arguments[0]; }
  const Layout& layout() const { return layouts_[0]; }

 private:
  Interner interner_;
  std::vector<Layout> layouts_;
  const Signature no_parameters_{};
  Call call_{no_parameters_, interner_, true};
};

}  // namespace jitkit::python
