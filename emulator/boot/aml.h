// Encodes the few terms of ACPI Machine Language that describing fixed devices takes.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "emulator/bytes.h"

namespace emulator::aml {

using Terms = std::initializer_list<Bytes>;

Bytes join(Terms terms);
Bytes integer(std::uint32_t value);
Bytes string(std::string_view text);
// The compressed form of "PNPxxxx".
Bytes pnp_id(std::uint16_t product);
Bytes package(const std::vector<Bytes>& elements);

// Names have exactly four characters.
Bytes name(std::string_view name, const Bytes& value);
Bytes reference(std::string_view name);
Bytes empty_method(std::string_view name, std::uint8_t argument_count);
Bytes scope(std::string_view name, Terms body);
Bytes device(std::string_view name, Terms body);

// A resource template, and the descriptors that go in one.
Bytes resources(Terms descriptors);
Bytes ports(std::uint16_t first, std::uint8_t count);
Bytes irq(unsigned number);
Bytes shared_level_irq(unsigned number);  // active high
// What a bridge passes on to the devices behind it.
Bytes bus_window(std::uint16_t first, std::uint16_t last);
Bytes port_window(std::uint16_t first, std::uint16_t last);
Bytes memory_window(std::uint32_t first, std::uint32_t last);

}  // namespace emulator::aml
