#pragma once

#include "shoal/privacy/accounting.h"
#include "src/python/bindings/common.h"
#include "src/python/bindings/privacy/libraries.h"

// In Python, a noise is a Correlated, or the name of a noise with its default settings.
template <>
struct pybind11::detail::type_caster<shoal::Noise> {
  PYBIND11_TYPE_CASTER(shoal::Noise, const_name("str | ") + make_caster<shoal::Correlated>::name);

  bool load(handle source, bool /*convert*/) {
    if (isinstance<shoal::Correlated>(source)) {
      value = source.cast<shoal::Correlated>();
    } else if (isinstance<str>(source)) {
      value = shoal::parse_noise(source.cast<std::string>());
    } else {
      throw type_error("noise must be 'independent', 'correlated' or a Correlated, got " +
                       repr(source).cast<std::string>());
    }
    return true;
  }

  static handle cast(const shoal::Noise& noise, return_value_policy /*policy*/, handle /*parent*/) {
    const auto* correlated = std::get_if<shoal::Correlated>(&noise);
    return (correlated != nullptr ? pybind11::cast(shoal::Correlated(*correlated))
                                  : object(str(name_of(noise))))
        .release();
  }
};
